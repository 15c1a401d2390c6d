"""Windows console behaviour, as far as it can be simulated on any platform."""

import io
import os
import sys

import pytest

from psoreg.cli import terminal


class FakeConsole(io.BytesIO):
    def isatty(self):
        return True


def test_unencodable_character_is_transliterated(monkeypatch):
    stream = io.TextIOWrapper(FakeConsole(), "gbk")
    for name in ("stdout", "__stdout__"):
        monkeypatch.setattr(sys, name, stream)
    monkeypatch.setattr(sys, "__stderr__", None)
    terminal.prepare_streams()
    print("氧量 R² ✓", end="", flush=True)
    assert stream.buffer.getvalue().decode("gbk") == "氧量 R2 ?"


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("数据.yaml", "数据.yaml"),
        ("my plant.yaml", '"my plant.yaml"'),
        ("a&b.yaml", '"a&b.yaml"'),
        (r"C:\a b\c", r'"C:\a b\c"'),
    ],
)
def test_a_suggested_command_is_quoted_for_cmd(monkeypatch, argument, expected):
    with monkeypatch.context() as patch:
        patch.setattr(os, "name", "nt")
        actual = terminal.quote_argument(argument)
    assert actual == expected


def test_an_argument_that_sh_would_expand_gets_single_quotes():
    assert terminal.quote_argument("$HOME x") == ('"$HOME x"' if os.name == "nt" else "'$HOME x'")
