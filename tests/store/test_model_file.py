"""format1/ and format2/ hold models and their predictions on simulated rows. No later release may change them."""

import io
import json
import pickle
import re
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import psoreg
from psoreg.store.model_file import save_model

FORMAT1_DIRECTORY = Path(__file__).with_name("format1")
DATA_PATH = FORMAT1_DIRECTORY / "simulated.csv"
MODEL_NAMES = ["elman", "bp", "wavelet"]


def read_model_bytes(name):
    return next(FORMAT1_DIRECTORY.glob(f"{name}/*/model.json")).read_bytes()


def iterate_keys(container):
    """Yield (container, key) for every key, and for the first item of every list."""
    for key in (
        container
        if isinstance(container, dict)
        else range(min(1, len(container)))
        if isinstance(container, list)
        else ()
    ):
        yield container, key
        yield from iterate_keys(container[key])


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_model_of_format_1_gives_the_recorded_predictions(name, run_cli):
    result = run_cli("predict", FORMAT1_DIRECTORY / name, DATA_PATH, "--max-age", "9999w")
    assert result.exit_code == 0, result.stderr
    actual, expected = (
        pd.read_csv(csv).drop(columns="note") for csv in (io.StringIO(result.stdout), FORMAT1_DIRECTORY / f"{name}.csv")
    )
    assert_frame_equal(actual.drop(columns="status"), expected, rtol=1e-9)


@pytest.mark.parametrize("name", ["feedback", "lab", "simulation", "logarithm", "seasons"])
def test_a_model_of_format_2_gives_the_recorded_predictions(name, run_cli):
    directory = FORMAT1_DIRECTORY.with_name("format2")
    result = run_cli("predict", directory / name, directory / "simulated.csv")
    assert result.exit_code == 0, result.stderr
    actual, expected = (
        pd.read_csv(csv).drop(columns="note") for csv in (io.StringIO(result.stdout), directory / f"{name}.csv")
    )
    assert_frame_equal(actual.drop(columns="status"), expected, rtol=1e-6)  # the filters' states are kept in float32


@pytest.mark.parametrize(
    "content", [b"", read_model_bytes("bp")[:500], b"\0" * 99, b"[]", b"{}", b"[" * 99_999], ids=len
)
def test_a_damaged_file_is_a_clear_error(content, run_cli):
    Path("model.json").write_bytes(content)
    result = run_cli("predict", ".", DATA_PATH)
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert "model.json is damaged" in result.stderr


def test_a_newer_format_asks_for_an_upgrade(run_cli):
    Path("model.json").write_text('{"format": 4, "anything": "else"}')
    result = run_cli("predict", ".", DATA_PATH)
    assert result.exit_code == 2
    assert "format 4, newer" in result.stderr


def test_a_pickle_is_never_run(run_cli):
    class Touch:
        def __reduce__(self):
            return open, ("ran", "w")

    Path("model.json").write_bytes(pickle.dumps(Touch()))
    assert run_cli("predict", ".", DATA_PATH).exit_code == 2
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_every_missing_key_is_detected(name, tmp_path):
    document = json.loads(read_model_bytes(name))
    for container, key in [entry for entry in iterate_keys(document) if isinstance(entry[0], dict)]:
        value = container.pop(key)
        (tmp_path / "model.json").write_text(json.dumps(document))
        with pytest.raises(psoreg.PsoregError, match="damaged"):
            psoreg.load(tmp_path)
        container[key] = value


@pytest.mark.parametrize("invalid_value", ["text", [[1], 2], {"a": 1}, float("nan"), None, -1])
def test_an_invalid_value_anywhere_gives_predictions_or_a_message(invalid_value, tmp_path):
    document = json.loads(read_model_bytes("elman"))
    error_count = 0
    for container, key in list(iterate_keys(document)):
        value = container[key]
        container[key] = invalid_value
        (tmp_path / "model.json").write_text(json.dumps(document))
        try:
            assert psoreg.load(tmp_path).predict(DATA_PATH).filter(like="_pred").notna().any(axis=None)
        except psoreg.PsoregError:
            error_count += 1
        container[key] = value
    assert error_count > 30


def test_a_damaged_newest_run_is_not_skipped_for_an_older_one(run_cli):
    for day, metrics in (("01", next(FORMAT1_DIRECTORY.glob("bp/*/metrics.json")).read_text()), ("02", "{")):
        run_directory = Path(f"2024-01-{day}T00-00-00.000Z")
        run_directory.mkdir()
        (run_directory / "model.json").write_bytes(read_model_bytes("bp"))
        (run_directory / "metrics.json").write_text(metrics)
    result = run_cli("predict", ".", DATA_PATH)
    assert result.exit_code == 2
    assert "metrics.json is damaged" in result.stderr


@pytest.mark.parametrize("format_version", [1, 3])
def test_a_model_with_a_missing_member_is_refused(format_version, tmp_path):
    path = tmp_path / "model.json"
    path.write_bytes(read_model_bytes("wavelet"))
    network_count = len(psoreg.load(path).ensemble.members)
    if format_version == 1:
        metrics = json.loads(next(FORMAT1_DIRECTORY.glob("bp/*/metrics.json")).read_bytes())
        (tmp_path / "metrics.json").write_text(json.dumps(metrics | {"ensemble": {"networks": network_count}}))
    else:
        save_model(psoreg.load(path), path)
    document = json.loads(path.read_bytes())
    path.write_text(re.sub(r"\.0\b", "", json.dumps(document, indent=1, sort_keys=True)))  # as another tool saves it
    assert len(psoreg.load(path).ensemble.members) == network_count > 1
    regressor = (
        document if format_version == 1 else next(stage for stage in document["stages"] if stage["kind"] == "regressor")
    )
    regressor["ensemble"]["members"].pop()
    path.write_text(json.dumps(document))
    with pytest.raises(psoreg.PsoregError, match="damaged"):
        psoreg.load(path)
