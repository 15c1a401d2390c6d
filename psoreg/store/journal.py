"""An unfinished run: the lock that its process holds, its log, and the journal from which it can resume."""

import json
import os
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from psoreg.errors import PsoregError
from psoreg.files.cells import escape_control_characters
from psoreg.store.files import attribute_errors_to, sync_file, to_json, write_text
from psoreg.store.run_directories import JOURNAL_FILE, METRICS_FILE, create_run_directory, is_finished, list_runs

LOCK_FILE = "unfinished.lock"
_LOG_FILE = "run.log"


class OpenRun:
    """A run directory that this process has locked. The journal has a header line, `fingerprint`, then the rounds."""

    def __init__(self, directory: Path, fingerprint: dict[str, Any], entries: list[Any]) -> None:
        self.directory = directory
        self.rounds = [entry["round"] for entry in entries]
        self._start_time = time.monotonic() - (entries[-1]["seconds"] if entries else 0)
        write_text(directory / JOURNAL_FILE, "".join(json.dumps(entry) + "\n" for entry in [fingerprint, *entries]))

    @property
    def elapsed_seconds(self) -> float:
        """Time spent on this run, over all attempts."""
        return time.monotonic() - self._start_time

    def record_round(self, round: Any) -> None:
        with (
            attribute_errors_to(self.directory),
            (self.directory / JOURNAL_FILE).open("a", encoding="utf-8") as journal,
        ):
            journal.write(json.dumps({"seconds": self.elapsed_seconds, "round": round}) + "\n")
            journal.flush()
            os.fsync(journal.fileno())

    def log_message(self, text: str) -> None:
        text = "\n".join(map(escape_control_characters, text.split("\n")))  # a file name may contain control characters
        with suppress(OSError), (self.directory / _LOG_FILE).open("a", encoding="utf-8", errors="replace") as log:
            log.write(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {text}\n")

    def mark_finished(self, metrics: dict[str, Any]) -> None:
        """Mark the run as finished. All other files are synced to the disk before `metrics.json` is written."""
        for file in self.directory.iterdir():
            if file.is_file() and file.name != LOCK_FILE:
                sync_file(file)
        write_text(self.directory / METRICS_FILE, to_json(metrics))
        self.log_message(f"Finished in {self.elapsed_seconds:.1f} s.")


@contextmanager
def open_run(experiment: Path, fingerprint: dict[str, Any], resume: bool) -> Iterator[tuple[OpenRun, str]]:
    """Lock a run directory during the block. Also yield a message that says whether the run is resumed."""
    lock, entries, message = _lock_resumable_run(experiment, fingerprint) if resume else (None, [], "")
    if lock is None:
        lock = FileLock(create_run_directory(experiment) / LOCK_FILE)
        lock.acquire()
    directory = Path(lock.lock_file).parent
    try:
        run = OpenRun(directory, fingerprint, entries)
        try:
            yield run, message
        except BaseException as error:
            run.log_message(
                f"Failed: {error}" if isinstance(error, PsoregError) else f"Failed:\n{traceback.format_exc()}"
            )
            raise
    finally:
        lock.release()
        if is_finished(directory):
            for temporary_file in (directory / JOURNAL_FILE, directory / LOCK_FILE, *directory.glob(".psoreg-*")):
                with suppress(OSError):
                    temporary_file.unlink()


def _lock_resumable_run(experiment: Path, fingerprint: dict[str, Any]) -> tuple[Any, list[Any], str]:
    """Lock the newest interrupted run with `fingerprint`. Return the lock or None, its journal entries, a message."""
    skip_reasons = []
    for directory in list_runs(experiment):
        if is_finished(directory) or not (journal := _read_journal(directory)):
            continue
        if changed_keys := [key for key in fingerprint if journal[0].get(key) != fingerprint[key]]:
            skip_reasons.append(f"the {' and '.join(changed_keys)} changed since {directory}")
            continue
        lock = FileLock(directory / LOCK_FILE)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            skip_reasons.append(f"{directory} is still running")
            continue
        if is_finished(directory):  # it finished just before the lock was acquired
            lock.release()
            continue
        entries = _read_journal(directory)[1:]
        return lock, entries, f"Resuming {directory} after {len(entries)} finished iterations."
    reason = skip_reasons[0] if skip_reasons else f"{experiment} has no unfinished run"
    return None, [], f"Nothing to resume: {reason}. Starting afresh."


def _read_journal(directory: Path) -> list[dict[str, Any]]:
    """Return the journal's entries up to the first line that a crash left incomplete."""
    entries = []
    with suppress(OSError, ValueError), (directory / JOURNAL_FILE).open("rb") as journal:
        for line in journal:
            entries.append(json.loads(line))
    return entries
