import os
import re
import subprocess
import sys

import pytest

from psoreg.config import load_config


@pytest.mark.parametrize("has_time", [True, False])
def test_init_summarizes_the_file_and_writes_a_config_that_runs(
    run_cli, write_file, make_series, quick_settings, has_time
):
    write_file(make_series().iloc[:, 1 - has_time :].assign(fixed=1).rename(columns={"a": "[red]a: #1"}), "plant.csv")
    init_result = run_cli("init", "plant.csv", "--target", "y")
    for expected_text in ("predicts y", "200 rows", "fixed (constant)", "[red]a: #1", "psoreg run plant.yaml"):
        assert expected_text in init_result.stdout
    settings = [argument for key, value in quick_settings.items() for argument in ("--set", f"{key}={value}")]
    assert run_cli("run", "plant.yaml", "--jobs", 1, *settings).exit_code == 0


def test_each_listed_task_is_selected_by_the_options_beside_it(run_cli, write_file, make_series):
    path = write_file(make_series())
    task_pattern = re.compile(r"^([* ]) ([\w -]+): .*?(--set .*)$", re.M)
    tasks = task_pattern.findall(run_cli("init", path).stdout)
    assert [name for mark, name, _ in tasks if mark == "*"] == ["One-step forecast"]
    assert len(tasks) == 6
    for _, expected_name, options in tasks:
        output = run_cli("init", path, "--force", *options.split()).stdout
        assert [name for mark, name, _ in task_pattern.findall(output) if mark == "*"] == [expected_name]


def test_suggested_keys_are_valid(run_cli, prepare_config, write_file, make_series, tmp_path):
    run_cli("init", write_file(make_series()))
    text = re.sub(r"  # (?=(?!group)\w+: )", "  ", (tmp_path / "data.yaml").read_text("utf-8"))
    text = re.sub(r"(?<=\S) +default: .*", "", text)
    assert prepare_config(write_file(text, "all.yaml"))[0].require.r2 == 0.7


def test_settings_are_kept_and_the_path_is_relative_to_the_config(run_cli, write_file, make_series, tmp_path):
    (tmp_path / "configs").mkdir()
    path = write_file(make_series(12, "D").to_csv(index=False, date_format="%d/%m/%Y"))
    assert "data.date_order" in run_cli("init", path).stderr
    arguments = ["--set", "data.date_order=day-first", "--set", "seed=7", "--target", "2", "-o", "configs/a.yaml"]
    assert run_cli("init", path, *arguments).exit_code == 0
    assert "path: ../data.csv" in (tmp_path / "configs/a.yaml").read_text("utf-8")
    config = load_config(tmp_path / "configs/a.yaml")
    assert (config.data.date_order, config.seed, config.data.target) == ("day-first", 7, ["a"])


def test_init_overwrites_only_with_force(run_cli, write_file, table_frame):
    path = write_file(table_frame)
    config = write_file("# mine", "data.yaml")
    assert run_cli("init", path).exit_code == run_cli("init", path, "-o", path, "--force").exit_code == 2
    assert config.read_text() == "# mine"
    assert run_cli("init", path, "--force").exit_code == run_cli("init", path).exit_code == 0


def test_sentinel_is_reported_and_written(run_cli, write_file, table_frame, tmp_path):
    table_frame.loc[:4, "a"] = -9999
    assert "-9999 in a (data rows 1, 2, 3 and 2 more)" in run_cli("init", write_file(table_frame)).stdout
    assert load_config(tmp_path / "data.yaml").data.missing == [-9999]


def test_time_series_gets_a_chronological_split_and_a_soft_sensor_hint(
    run_cli, prepare_config, write_file, table_frame, tmp_path
):
    assert "a recording" in run_cli("init", write_file(table_frame.cumsum())).stdout
    text = (tmp_path / "data.yaml").read_text("utf-8")
    assert load_config(tmp_path / "data.yaml").split.mode == "chronological"
    assert "Elman soft sensor" in text
    plan, _ = prepare_config(
        write_file(text.replace("# window:", "window:").replace("type: bp", "type: elman"), "sensor.yaml")
    )
    assert (plan.task.network, plan.task.window.horizon, plan.task.window.target_history) == ("elman", 0, False)


def test_a_chinese_config_and_file_in_the_c_locale(write_file, table_frame):
    write_file(table_frame.set_axis(["温度", "产量", "压力"], axis=1).to_csv(index=False).encode("gb18030"), "数据.csv")
    config = write_file("data:\n  path: 数据.csv\n  target: 产量\n", "配置.yaml")
    command = [sys.executable, "-m", "psoreg", "run", config, "--dry-run", "--jobs", "1"]
    result = subprocess.run(command, capture_output=True, env=os.environ | {"LANG": "C", "LC_ALL": "C"}, check=True)
    assert "温度 and 压力" in result.stdout.decode()


def test_future_rows_and_sparse_targets_get_their_keys_suggested(run_cli, write_file, make_series, tmp_path):
    rows = make_series()
    rows.loc[195:, ["b", "y"]] = None
    assert "do have a. If those are plans" in run_cli("init", write_file(rows)).stderr
    assert "# known_ahead: [a]" in (tmp_path / "data.yaml").read_text("utf-8")
    assert not run_cli("init", write_file(make_series().assign(y=rows["y"][::8]), "lab.csv")).stderr
    assert "# target_delay: 8" in (tmp_path / "lab.yaml").read_text("utf-8")
