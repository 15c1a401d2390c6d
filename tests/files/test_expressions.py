import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from psoreg.errors import ConfigError
from psoreg.files.derived import resolve_expression
from psoreg.files.expressions import parse_expression

COLUMNS = {"a": np.array([1, 4, -2.0]), "b": np.array([2, 0, np.nan]), "温度 (℃)": np.array([10, 20, 30.0])}
COLUMNS |= {"log": np.array([1, 2, 3.0]), "mode": np.array([0, 1, np.nan])}


def evaluate_text(text, key="data.derived.x"):
    return parse_expression(resolve_expression(text, key, list(COLUMNS))).evaluate(COLUMNS, {"mode": ["Run", "Stop"]})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a / b", [0.5, np.nan, np.nan]),
        ("-a^2 + 2**-1", [-0.5, -15.5, -3.5]),
        ("sqrt(a) × 温度 (℃)", [10, 40, np.nan]),
        ("`温度 (℃)` / max(a, 2)", [5, 5, 15]),
        ("log(log) - log10(100)", np.log([1, 2, 3]) - 2),
        ("sind(3 * 温度 (℃))", [0.5, 0.75**0.5, 1]),
        ("0 < a <= 1", [1, 0, 0]),
        ("a > 0 and b > 1", [1, 0, 0]),
        ("a < 0 | b > 1", [1, 0, 1]),
        ("not (a < 0 and b ~= 1)", [1, 1, np.nan]),
        ('mode == "run"', [1, 0, np.nan]),
        ("mode != 'idle'", [1, 1, np.nan]),
    ],
)
def test_values_match_worked_examples(text, expected):
    assert_allclose(evaluate_text(text), expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a > > 1", r"cannot be read at '>' \(character 5\)"),
        ("(a > 1", "a bracket is not closed"),
        ("a >", "cannot be read at its end"),
        ("a $ 1", r"'\$' \(character 3\) has no meaning"),
        ("mod > 1", "no column 'mod'. Did you mean 'mode'"),
        ("tan(a) > 1", "no function or column 'tan'"),
        ("a(1) > 1", "is no function. The functions are abs"),
        ("max(a) > 1", "takes 2 values"),
        ("a + 1", "compares nothing"),
        ("a and b > 1", "need a comparison"),
        ('a + "b" > 1', "is a label"),
        ("2 > 1", "does not depend"),
        ("a, b", "cannot be read"),
        ("-" * 1500 + "a > 1", "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_error_names_the_key_and_the_cause(text, cause):
    with pytest.raises(ConfigError, match=f"^data.where: .*{cause}"):
        evaluate_text(text, "data.where")


@given(st.lists(st.sampled_from([*"+-*/()<>=`.,'^", "a", "b", "2", "min", "not", "or", " "]), max_size=9))
def test_any_text_gives_a_value_for_each_row_or_a_message(tokens):
    try:
        assert evaluate_text("".join(tokens) + " a").shape == (3,)
    except ConfigError as error:
        assert str(error).startswith("data.derived.x")


def test_arithmetic_equals_pandas():
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (20, 2)), columns=["a", "b c"])
    text = "abs(a - `b c`) ** 0.5 / -a * exp(`b c`) - 3 + cos(a) ** 2"
    actual = parse_expression(text).evaluate({name: frame[name].to_numpy() for name in frame})
    assert_allclose(actual, frame.eval(text))
