"""The command line: parse, call, print. Commands import their dependencies lazily, so that `--help` is quick."""

from psoreg.cli.app import main

__all__ = ["main"]
