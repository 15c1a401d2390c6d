import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psoreg.errors import UsageError
from psoreg.optimization.conditions import parse_condition

COLUMN_NAMES = ["water", "fly ash (kg)", "yield", "水泥"]


def parse_to_tuples(text):
    return [
        (*condition.weights, "=" if condition.is_equality else "<=", condition.limit)
        for condition in parse_condition(text, COLUMN_NAMES)
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("water + 0.5*`fly ash (kg)` <= 0.4*水泥", [(1, 0.5, 0, -0.4, "<=", 0)]),
        ("water+yield=1", [(1, 0, 1, 0, "=", 1)]),
        ("-(water - 2) / 4 > 1e1", [(0.25, 0, 0, 0, "<=", -9.5)]),
        ("01 <= yield*2 <= 3.", [(0, 0, -2, 0, "<=", -1), (0, 0, 2, 0, "<=", 3)]),
        ("（water＋水泥）×2 ≥ 4", [(-2, 0, 0, -2, "<=", -4)]),
    ],
)
def test_conditions_match_hand_computed_coefficients(text, expected):
    assert parse_to_tuples(text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("water / 水泥 <= 0.5", "not linear"),
        ("water * water = 1", "not linear"),
        ("wter <= 1", "Did you mean 'water'"),
        ("fly ash (kg) <= 1", "backticks"),
        ("water + 1", "compares nothing"),
        ("water ** 2 <= 1", "not linear"),
        ("water(1) <= 1", "cannot be read"),
        ("water <=", "cannot be read"),
        ("", "cannot be read"),
        ("water != 1", "not allowed here"),
        ("water / 0 <= 1", "divides by 0"),
        ("water <= 1e999", "too large"),
        ("water - water <= 1", "does not depend"),
        ("print('x') <= 1", "no input or target 'print'"),
        ("(" * 900 + "water" + ")" * 900 + "<1", "cannot be read"),
        ("water+" * 900 + "1<1", "longer than"),
    ],
    ids=lambda value: value[:20],
)
def test_malformed_condition_reports_its_cause(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_to_tuples(text)


@given(st.lists(st.sampled_from([*"+-*/()<>=`.", "water", "yield", "2", "0", "<=", " "]), max_size=9))
def test_any_text_gives_finite_weights_or_a_message(tokens):
    try:
        conditions = parse_condition("".join(tokens) + "<=water", COLUMN_NAMES)
    except UsageError as error:
        assert str(error).startswith("--where")
    else:
        assert all(np.isfinite(condition.weights).all() and condition.weights.any() for condition in conditions)
