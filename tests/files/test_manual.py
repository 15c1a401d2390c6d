"""The examples in docs/your-data.md work."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

MANUAL = (Path(__file__).parents[2] / "docs/your-data.md").read_text("utf-8")


def extract_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.S)


@pytest.fixture(autouse=True)
def plant_files(write_file, make_series):
    frame = make_series(400).rename(columns={"a": "air", "b": "coal", "y": "oxygen"})
    frame.insert(1, "batch", np.arange(400) // 50 + 1)
    frame.insert(4, "holiday", (frame["time"].dt.day_of_week == 6).astype(int))
    for name, rows in {
        "plant": frame,
        "january": frame[:150],
        "february": frame[150:300],
        "march": frame[300:],
    }.items():
        write_file(rows, f"{name}.csv")


@pytest.mark.parametrize("config_text", extract_code_blocks("yaml"), ids=range(len(extract_code_blocks("yaml"))))
def test_a_config_gives_a_plan(write_file, prepare_config, config_text):
    _, dataset = prepare_config(write_file(config_text, "example.yaml"))
    assert dataset.pipeline.targets == ["oxygen"]
    assert len(dataset.split.train_rows) > len(dataset.split.test_rows) > 0


def test_the_commands_run(run_cli, quick_settings, tmp_path):
    override_arguments = [argument for key, value in quick_settings.items() for argument in ("--set", f"{key}={value}")]
    for line in "".join(extract_code_blocks("sh")).splitlines():
        _, *arguments = shlex.split(line)
        assert (
            run_cli(*arguments, *([*override_arguments, "--jobs", 1] if arguments[0] == "run" else [])).exit_code == 0
        )
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 402
