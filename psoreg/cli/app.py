"""The `psoreg` program: its commands, and how a failure becomes a message and an exit status."""

import atexit
import errno
import gc
import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from psoreg.cli.backtest import backtest
from psoreg.cli.command import StrictCommand
from psoreg.cli.compare import compare
from psoreg.cli.export import export
from psoreg.cli.init import init
from psoreg.cli.monitor import monitor
from psoreg.cli.optimize import optimize
from psoreg.cli.predict import predict
from psoreg.cli.run import run
from psoreg.cli.terminal import log_message, prepare_streams
from psoreg.errors import PsoregError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (init, run, compare, backtest, predict, monitor, optimize, export):
    app.command(cls=StrictCommand)(command)


class SignalInterrupt(BaseException):
    """Raised on SIGINT or SIGTERM. Like KeyboardInterrupt, it is not caught by `except Exception`."""


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"psoreg {version('psoreg')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Tune an Elman or BP network by particle swarm on a CSV or Excel file, and predict with it.

    Start with `psoreg init FILE`. Exit status: 0 done, 2 bad call, config or data, 3 the result is
    not good enough, 1 anything else.
    """


def main() -> None:
    prepare_streams()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would only slow the start
    # Nearly all objects come from imports and live to the end, so garbage collection would only cost time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # A signal that the caller ignores, as a shell does for a job in the background, stays ignored.
    previous_handlers = {
        signal_number: signal.signal(signal_number, _handle_signal)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
        if signal.getsignal(signal_number) != signal.SIG_IGN
    }
    try:
        try:
            app(prog_name="psoreg")
        finally:
            sys.stdout.flush()
    except PsoregError as error:
        _exit_with_error(str(error), error.exit_status)
    except OSError as error:
        advice = " Free some space and try again." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        location = f"{error.filename}: " if error.filename else ""
        _exit_with_error(f"{location}{error.strerror or error}.{advice}")
    except MemoryError:
        _exit_with_error("Out of memory. Use fewer --jobs, a smaller network or less data.")
    except SignalInterrupt as interruption:
        _exit_with_error(
            f"Stopped by {interruption}. Finished runs are untouched, and `psoreg run --resume` continues a search."
        )
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def _handle_signal(signal_number: int, frame: object) -> NoReturn:
    raise SignalInterrupt(signal.Signals(signal_number).name)


def _exit_with_error(message: str, exit_status: int = 1) -> NoReturn:
    log_message(f"Error: {message}")
    sys.exit(exit_status)
