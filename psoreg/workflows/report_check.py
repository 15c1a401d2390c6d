"""The checks of the `report` block that depend on what is installed."""

from psoreg.config.schema import Report
from psoreg.errors import ConfigError
from psoreg.evaluation.contributions import is_shap_installed


def check_report_settings(report: Report) -> None:
    """Raise `ConfigError` before training if the figures could not be drawn as `report` asks."""
    if report.shap and not is_shap_installed():
        raise ConfigError("report.shap needs a package that is missing. Run `pip install shap`, or remove the key.")
    if report.font:
        from psoreg.report.fonts import resolve_family  # Matplotlib is slow to import

        for font_name in report.font:
            resolve_family(font_name)
