"""One self-contained HTML page."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from psoreg.messages import Message
from psoreg.report.label import Labeler
from psoreg.report.tables import Document, describe_cost


def write_page(directory: Path, template: str, document: Document, language: str, **context: Any) -> None:
    """Write `report.html` for the JSON document of a run, a comparison or a backtest."""
    facts = [
        *document["data"],
        (Message("Cost"), describe_cost(document["cost"])),
        (Message("Seed"), document["seed"]),
        (Message("Data SHA-256"), document["data_sha256"]),
        (Message("Versions"), ", ".join(f"{name} {version}" for name, version in document.get("versions", {}).items())),
    ]
    (directory / "report.html").write_text(
        render_template(template, language, document=document, facts=facts, **context), encoding="utf-8"
    )


def render_template(template: str, language: str = "en", **context: Any) -> str:
    """Render a template. Each `Message` that it prints is translated to `language`, and then escaped."""
    return _create_environment(language).get_template(template).render(language=language, **context).lstrip()


@cache
def _create_environment(language: str) -> Environment:
    environment = Environment(
        loader=PackageLoader("psoreg.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=Labeler(language=language).render,
    )
    environment.globals["translate"] = Message
    return environment
