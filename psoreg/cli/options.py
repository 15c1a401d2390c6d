"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

RunPath = Annotated[
    Path, Argument(metavar="RUN", help="A run directory, or an experiment directory for its newest good run.")
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a config key, such as pso.swarm=20.")
]
ReadSettings = Annotated[
    list[str] | None, Option("--set", metavar="data.KEY=VALUE", help="How to read FILE, such as data.sheet=June.")
]
Out = Annotated[Path, Option("--out", metavar="DIR", help="Where experiments are kept.")]
Jobs = Annotated[
    int | None, Option("--jobs", metavar="N", min=1, max=1024, help="Worker processes. Default: one for each core.")
]
Cluster = Annotated[str | None, Option("--cluster", metavar="ADDRESS", help="Train on this Dask scheduler's workers.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print warnings and errors only.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document instead of the summary.")]
