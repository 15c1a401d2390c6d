"""`predict --append` with a table model, whose samples may share a date."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import psoreg
from psoreg.store.model_file import save_model


def make_samples(row_count, seed):
    a, b = np.random.default_rng(seed).normal(size=(2, row_count)).round(3)
    return pd.DataFrame({"date": "2024-02-10", "a": a, "b": b, "y": (2 * a - b).round(3)})


SAMPLES = make_samples(6, seed=1)


@pytest.fixture
def append_predictions(make_dataset, fit_linear_model, tmp_path, monkeypatch):
    """Append predictions with model 0 or 1, and return the log. Repeating the call must add nothing."""
    monkeypatch.chdir(tmp_path)
    dates = pd.date_range("2024-01-01", periods=20).repeat(4)
    for index in range(2):
        training = make_samples(80, seed=0).assign(date=dates, y=lambda frame, offset=index: frame.y + offset)
        Path(f"run{index}").mkdir()
        save_model(fit_linear_model(make_dataset(training, {"network.type": "bp"})), Path(f"run{index}/model.json"))

    def predict_twice(frame, model_index=0, last=None):
        frame.to_csv("new.csv", index=False)
        contents = set()
        for _ in range(2):
            psoreg.predict(f"run{model_index}/model.json", "new.csv", "log.csv", append=True, last=last)
            contents.add(Path("log.csv").read_bytes())
        assert len(contents) == 1
        return pd.read_csv("log.csv")

    return predict_twice


@pytest.mark.parametrize("model_index", [0, 1], ids=["same run", "retrained"])
@pytest.mark.parametrize("start", [0, 1, 2], ids=["growing", "rolling", "replaced"])
def test_each_sample_of_a_date_is_logged_once(append_predictions, start, model_index):
    append_predictions(SAMPLES[:2])
    assert list(append_predictions(SAMPLES[start:4], model_index).y) == list(SAMPLES.y[:4])


@pytest.mark.parametrize("time", ["2024-02-10", "2024-02-10 08:00"])
def test_last_1_logs_each_sample_across_retraining(append_predictions, time):
    unmeasured = SAMPLES.drop(columns="y").assign(date=time)
    for end in range(1, 6):
        append_predictions(unmeasured[:end], end % 2, last=1)
    assert list(append_predictions(unmeasured[:5], 0, last=1).row) == [1, 2, 3, 4, 5]


def test_files_of_one_sample_and_replicates_are_logged(append_predictions):
    for index in range(2):
        append_predictions(SAMPLES[index : index + 1])
    assert list(append_predictions(SAMPLES.iloc[[0, 1, 1]]).y) == list(SAMPLES.y[[0, 1, 1]])


@pytest.mark.parametrize("model_index", [0, 1], ids=["same run", "retrained"])
def test_a_late_measurement_adds_no_line(append_predictions, model_index):
    append_predictions(SAMPLES.assign(y=np.nan))
    assert len(append_predictions(SAMPLES, model_index)) == len(SAMPLES)


def test_first_prediction_of_a_unique_timestamp_is_retained(append_predictions):
    timed = SAMPLES.assign(date=pd.date_range("2024-02-10", periods=6, freq="h"))
    expected = append_predictions(timed)
    pd.testing.assert_frame_equal(append_predictions(timed.assign(a=timed.a + 0.1)), expected)


def test_log_saved_by_excel_with_fewer_digits_is_continued(append_predictions):
    log = append_predictions(SAMPLES[:4]).assign(date="10.02.2024")
    log.to_csv("log.csv", index=False, float_format="%.8g")
    assert list(append_predictions(SAMPLES).row) == [1, 2, 3, 4, 5, 6]


def test_date_that_starts_before_the_tail_of_the_log_adds_no_duplicates(append_predictions, monkeypatch):
    monkeypatch.setattr("psoreg.store.prediction_log._TAIL_BYTES", 0)
    append_predictions(SAMPLES)
    assert len(append_predictions(SAMPLES[:1])) == len(SAMPLES)


@pytest.mark.parametrize(
    ("encoding", "target", "label"),
    [
        ("gbk", "氧量", "east"),
        ("gbk", "水位", "east"),
        ("gbk", "y", "硅"),
        ("cp1252", "°C", "east"),
        ("cp932", "流量", "east"),
        ("cp950", "溫度", "east"),
    ],
)
def test_log_with_short_names_keeps_the_encoding_that_excel_saved(
    make_dataset, fit_linear_model, write_file, encoding, target, label
):
    frame = make_samples(80, seed=0).drop(columns="date").rename(columns={"y": target})
    frame.insert(0, "site", np.repeat([label, "b", "c", "d"], 20))
    model_path = write_file("", "model.json")
    save_model(fit_linear_model(make_dataset(frame, {"network.type": "bp"}, group="site", target=target)), model_path)
    log_path = model_path.with_name("log.csv")
    psoreg.predict(model_path, write_file(frame[:2], "new.csv"), log_path, append=True)
    log_path.write_bytes(log_path.read_text("utf-8-sig").encode(encoding))
    psoreg.predict(model_path, write_file(frame[:3], "new.csv"), log_path, append=True)
    log = pd.read_csv(log_path, encoding=encoding)
    assert list(log.site) == [label] * 3
    assert list(log[target]) == list(frame[target][:3])
