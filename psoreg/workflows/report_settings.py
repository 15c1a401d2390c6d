"""The `report` block of a stored run, for the commands that draw figures from its model."""

from pathlib import Path

from psoreg.config import load_config
from psoreg.config.schema import Report
from psoreg.errors import UsageError
from psoreg.store.run_directories import CONFIG_FILE


def read_report_settings(run_directory: Path) -> Report:
    """Return the run's `report` block, or the defaults if its config cannot be read."""
    try:
        return load_config(run_directory / CONFIG_FILE).report
    except UsageError:
        return Report()
