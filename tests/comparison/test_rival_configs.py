"""`--with config:OTHER.yaml`, on simulated data."""

import re

import pytest

import psoreg
from psoreg.errors import UsageError

FAST_SEARCH = {"network": {"hidden": 2, "ensemble": 1}, "pso": {"optimize": "none"}, "split": {"folds": 2}}


@pytest.fixture
def write_quick_config(write_config, quick_settings):
    quick_settings.clear()
    return lambda frame, name, **blocks: write_config(frame, name, **FAST_SEARCH | {"trainer": {"epochs": 20}} | blocks)


def test_a_rival_config_is_tested_on_the_same_rows(write_quick_config, make_series, tmp_path, monkeypatch):
    monkeypatch.setattr("psoreg.workflows.compare.write_comparison", lambda *arguments: [])
    frame = make_series()
    first = write_quick_config(frame, "first", window={"length": 1})
    same = f"config:{write_quick_config(frame, 'Same {0}', window={'length': 1}, split={'test': 0.5, 'folds': 2})}"
    table = f"config:{write_quick_config(frame, 'table', data={'exclude': ['a']}, network={'type': 'bp', 'hidden': 2})}"
    results = psoreg.compare(first, rivals=[same, table], folds=1, out=tmp_path, jobs=1).results
    scores = {name: contender["scores"]["test"]["y"] for name, contender in results["contenders"].items()}
    assert scores[same] == scores["pso"]
    assert scores[table]["n"] == scores["pso"]["n"]
    assert [results["against"][name]["verdict"] for name in (same, table)] == ["no-clear-gain", "pso-helps"]
    assert any("Same {0}.yaml: they score the same" in sentence for sentence in results["summary"])


@pytest.mark.parametrize(
    ("change_frame", "blocks", "message"),
    [
        (None, {"data": {"target": "a"}}, "it predicts a, but the first config predicts y"),
        (lambda frame: frame[:150], {}, "it has 150 rows and the first config 200"),
        (lambda frame: frame[::-1], {}, "its rows are in another order"),
        (lambda frame: frame.assign(y=frame["y"] + (frame.index == 6)), {}, "its y in data row 7 is"),
        (None, {"window": {"steps": 2}}, "its window.steps is 2 and the first config's 1"),
        (None, {"split": {"mode": "chronological"}}, "the first config's split is shuffled"),
        (None, {"colour": 1}, "colour: unknown key"),
    ],
)
def test_a_config_that_cannot_be_matched_is_refused(
    write_quick_config, make_series, tmp_path, change_frame, blocks, message
):
    frame = make_series()
    first = write_quick_config(frame, "first", split={"mode": "shuffled"})
    other = write_quick_config(change_frame(frame) if change_frame else frame, "other", **blocks)
    with pytest.raises(UsageError, match=f"--with config:.*other.yaml: .*{re.escape(message)}"):
        psoreg.compare(first, rivals=[f"config:{other}"], out=tmp_path, jobs=1)
