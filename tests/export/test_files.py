"""The files of an export: their names, the user's text in them, the test vectors, and what is refused."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from export_runtimes import C_FLAGS, recalculate_workbook, run_c, run_program
from numpy.testing import assert_allclose

import psoreg
from psoreg.store.model_file import save_model

NUMERIC_NAMES = ['=HYPERLINK("x")', "*/ #error /* ??/", "温度 %s \\"]
LABELS = ["night", "n*", "=1+1", "夜班 */ ??/", "007", "ends\\"]


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(120, 3)), columns=NUMERIC_NAMES)
    codes = np.arange(len(frame)) % len(LABELS)
    return frame.assign(shift=np.array(LABELS)[codes], y=frame @ [1, 2, 3] + codes)


@pytest.fixture
def model(frame, make_dataset, fit_linear_model):
    return fit_linear_model(make_dataset(frame, {"network.type": "bp"}, target="y"))


@pytest.mark.parametrize(
    ("stem", "prefix"), [("soft-sensor", "soft_sensor"), ('模型 "??=" *', "model"), ("1", "model_1")]
)
def test_names_stay_text_in_c(model, tmp_path, stem, prefix):
    psoreg.export_model(model, tmp_path / f"{stem}.c", "c")
    (tmp_path / "main.c").write_text(
        "#include <stdio.h>\n"
        f"int main(void) {{ int i; for (i = 0; {prefix}_columns[i]; i++) puts({prefix}_columns[i]); }}\n"
    )
    (tmp_path / "header.h").write_bytes((tmp_path / f"{stem}.h").read_bytes())
    run_program("gcc", *C_FLAGS, "-c", f"{stem}.c", "-omodel.o", cwd=tmp_path)
    run_program("gcc", *C_FLAGS, "-include", "header.h", "main.c", "model.o", "-lm", "-omain", cwd=tmp_path)
    assert run_program(tmp_path / "main").decode().splitlines() == [*NUMERIC_NAMES, "shift"]


def test_names_stay_text_in_onnx_and_matlab(model, tmp_path):
    onnx = pytest.importorskip("onnx")
    psoreg.export_model(model, tmp_path / "m.onnx", "onnx")
    metadata = onnx.load(tmp_path / "m_step.onnx").metadata_props
    metadata = {entry.key: json.loads(entry.value) for entry in metadata}
    assert metadata["columns"] == [*NUMERIC_NAMES, "shift"]
    assert sorted(metadata["labels"][-1]) == sorted(LABELS)

    psoreg.export_model(model, tmp_path / "m.mat", "mat")
    script = r"load m.mat; printf('%s\n', step.columns{:}, step.labels{end}{:})"
    lines = run_program("octave-cli", "--norc", "--eval", script, cwd=tmp_path).decode().splitlines()
    assert [line.rstrip() for line in lines] == metadata["columns"] + metadata["labels"][-1]


def test_the_compiled_step_reproduces_its_test_vectors(model, tmp_path):
    psoreg.export_model(model, tmp_path / "model.c", "c")
    vectors = pd.read_csv(tmp_path / "model_test_vectors.csv")
    assert list(vectors) == [f"'{NUMERIC_NAMES[0]}", *NUMERIC_NAMES[1:], "shift", "y_pred", "y_lo", "y_hi", "status"]
    assert vectors.iloc[:, :4].isna().any(axis=None)
    assert {0, 1} <= set(vectors["status"])
    assert_allclose(run_c(tmp_path, vectors.to_numpy()[:, :4])[0], vectors.iloc[:, 4:], atol=1e-12)


def test_a_workbook_takes_what_users_type(model, frame, tmp_path):
    psoreg.export_model(model, tmp_path / "model.xlsx", "xlsx")
    vectors = pd.read_excel(tmp_path / "model.xlsx", "Test vectors", dtype={"shift": str}, engine="openpyxl")[:30]
    typed = frame[:12].drop(columns="y")
    typed.loc[6:9, "shift"] = [" Night ", "nx", "n?", None]
    typed.iloc[10, :2] = -9999, np.nan
    typed.iloc[11] = np.nan
    rows = [*vectors.iloc[:, :4].to_numpy(object), *typed.to_numpy(object), [1, "high", 3, "night"]]
    sheet = recalculate_workbook(tmp_path / "model.xlsx", rows)

    assert list(sheet) == list(vectors) == [*NUMERIC_NAMES, "shift", "y_pred", "y_lo", "y_hi", "status"]
    expected = pd.concat([vectors, model.predict(typed[:-1])])
    assert_allclose(sheet.iloc[:-2, 4:7], expected[["y_pred", "y_lo", "y_hi"]], atol=1e-9)
    assert sheet["status"].fillna("").tolist() == [*expected["status"], "", "bad"]
    assert sheet.iloc[-2:, 4:7].isna().all(axis=None)
    labels = openpyxl.load_workbook(tmp_path / "model.xlsx")["Labels"]["B"][1:]
    assert {(cell.value, cell.data_type) for cell in labels} == {(label, "s") for label in LABELS}


def test_a_workbook_refuses_a_series_and_too_many_formulas(
    model, make_series, make_dataset, fit_linear_model, monkeypatch, tmp_path
):
    series_model = fit_linear_model(make_dataset(make_series(), {"window.length": 2}, target="y"))
    with pytest.raises(psoreg.PsoregError, match=r"series.*Use --format c"):
        psoreg.export_model(series_model, tmp_path / "model.xlsx", "xlsx")
    monkeypatch.setattr("psoreg.export.formulas.MAX_SHEET_COLUMN_COUNT", 20)
    with pytest.raises(psoreg.PsoregError, match=r"more than the 20 columns of a sheet\. Use --format c"):
        psoreg.export_model(model, tmp_path / "model.xlsx", "xlsx")
    assert not list(tmp_path.glob("*.xlsx"))


@pytest.mark.parametrize(
    ("format", "output", "message"),
    [
        ("mat", "model.json", "would be overwritten"),
        ("mat", "psoreg_step.m", "another file of this export"),
        ("c", "m.h", "another file of this export"),
        ("c", "linked.c", "linked.h is also an input"),
        ("xlsx", "m.xls", "ends in .xlsx"),
    ],
)
def test_an_export_overwrites_neither_the_model_nor_its_own_files(model, run_cli, format, output, message):
    save_model(model, Path("model.json"))
    Path("linked.h").symlink_to("model.json")
    paths = set(Path().iterdir())
    result = run_cli("export", "model.json", "--format", format, "-o", output)
    assert result.exit_code == 2
    assert message in result.stderr
    assert set(Path().iterdir()) == paths
    assert psoreg.load("model.json").targets == ["y"]
