import copy
import html
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import psoreg
from psoreg.formatting import format_count, format_list
from psoreg.messages import Message
from psoreg.report.figure import PlotWriter
from psoreg.report.label import Labeler

CHINESE_LABELER = Labeler(language="zh")
# Commands, options, file names, config keys and their values, and the versions of libraries.
IDENTIFIER_PATTERN = r"`.*?`|--set [\w.=]+|--\w+|psoreg \w+: \w+|\w+(\.\w+)+([=:] ?\w+)?|psoreg \d.*|[0-9a-f]{64}"
LATIN_TERMS = {"Elman", "Holm", "Diebold", "Mariano", "Winkler", "none"}


def test_only_templates_are_translated():
    names = format_list(["Measured", "{rows}", Message("Measured")])
    message = Message("predicts {subject} from {sources}", subject=names, sources=format_count(1, "input"))
    assert message == "predicts Measured, {rows} and Measured from 1 input"
    for restored in (message, copy.deepcopy(message), pickle.loads(pickle.dumps(message))):
        assert CHINESE_LABELER.render(restored) == "根据 1 个输入变量，预测 Measured、{rows} 和真实值"
    assert CHINESE_LABELER.render("Measured") == "Measured"


def test_chinese_pages_hold_no_english_and_json_stays_english(run_cli, write_config, monkeypatch):
    monkeypatch.setattr(PlotWriter, "save", lambda *arguments, **options: "<svg></svg>")  # see test_languages.py
    u, noise = np.random.default_rng(0).normal(size=(2, 190))
    frame = pd.DataFrame({"时间": pd.date_range("2024-01-01", periods=190), "<b>风量": u, "常量": 1})
    frame["氧量"] = np.roll(u, 2) + noise / 9 + np.arange(190) / 40
    frame.loc[[20, 40], "<b>风量"] = [-9999, np.nan]
    report = {"language": "zh"}
    config = write_config(
        frame[:150], report=report, window={"length": 3}, split={"folds": 1}, pso={"optimize": "none"}
    )
    run = psoreg.run(config, jobs=1)
    frame.to_csv("new.csv", index=False)
    for arguments in (["compare", config, "--folds", 1], ["backtest", config]):
        assert run_cli(*arguments, "--jobs", 1).exit_code == 0
    run_cli("monitor", run.folder, "new.csv", "-o", "monitor.html")

    for path in [Path("monitor.html"), *(pages := list(Path("runs").glob("*/*/report.html")))]:
        page = path.read_text("utf-8")
        assert '<html lang="zh">' in page
        assert "&lt;b&gt;风量" in page
        assert "<b>" not in page
        text = html.unescape(re.sub(r"<(style|code)\b.*?</\1>|<[^>]*>", "\n", page, flags=re.DOTALL))
        prose = re.sub(IDENTIFIER_PATTERN, "", text.replace(str(run.folder.absolute()), ""), flags=re.ASCII)
        assert set(re.findall(r"\b[A-Z]?[a-z]{2,}\b", prose, flags=re.ASCII)) - LATIN_TERMS == set(), path
    assert len(pages) == 3
    assert "Read as a sentinel" in yaml.safe_dump(run.metrics, width=1000)
    assert "Read as a sentinel" in (run.folder / "metrics.json").read_text("utf-8")
