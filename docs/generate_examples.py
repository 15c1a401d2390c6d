"""Run the guides, and rewrite the outputs and figures that they show: python docs/generate_examples.py [PAGE ...]

Each guide starts in an empty directory with copies of data/ and configs/, and uses the `psoreg` on the PATH.

- A block whose first line is `# NAME.yaml` or `// NAME.c` is saved under that name, and each `sh` block is run.
- `<!-- output: A; B..C; D.. -->` fills the block below it from the last `sh` block's output: the line that starts
  with A, the lines from B to C, and those from D to the next empty line. A command must fail if this asks for its
  `Error:`, and must not otherwise.
- `<!-- figure: PATTERN -->` fills the image below it with a small copy of the newest file that matches.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).parent
GUIDES = ["soft-sensors.md", "forecasting.md", "effects-and-optimize.md", "thesis.md", "soft-sensor-in-c.md"]
STEP_PATTERN = re.compile(
    r"```(?:yaml|c)\n(?P<config>(?:#|//) (?P<name>\S+\.(?:yaml|c))\n.*?)```"
    r"|```sh\n(?P<commands>.*?)```(?=\s*(?P<fails><!-- output: Error:)?)"
    r"|(?P<mark><!-- output: (?P<selection>[^\n]*) -->\n```text\n).*?```"
    r"|<!-- figure: (?P<source>\S+) -->\n!\[[^]]*\]\((?P<image>\S+)\)",
    re.DOTALL,
)


def extract_excerpt(output: str, selection: str) -> str:
    lines = [line.rstrip() for line in output.splitlines()] + [""]

    def find_line(prefix: str, start_index: int) -> int:
        for line_index in range(start_index, len(lines)):
            if lines[line_index].startswith(prefix) if prefix else not lines[line_index]:
                return line_index
        sys.exit(f"No line starts with {prefix!r} in:\n{output}")

    parts = []
    last_index = -1
    for part in selection.split("; "):
        prefix, range_separator, end_prefix = part.partition("..")
        first_index = find_line(prefix, last_index + 1)
        if parts and first_index > last_index + 1:
            parts.append("..." if any(lines[last_index + 1 : first_index]) else "")
        last_index = (find_line(end_prefix, first_index) - (not end_prefix)) if range_separator else first_index
        parts += [textwrap.fill(line, 120) if len(line) > 120 else line for line in lines[first_index : last_index + 1]]
    return "\n".join(parts)


def run_guide(page: Path, working_directory: Path) -> None:
    output = ""

    def run_step(step: re.Match[str]) -> str:
        nonlocal output
        if step["config"]:
            (working_directory / step["name"]).write_text(step["config"], encoding="utf-8")
        elif step["commands"]:
            print(step["commands"], end="", flush=True)
            result = subprocess.run(
                ["sh", "-ec", step["commands"]], cwd=working_directory, capture_output=True, encoding="utf-8"
            )
            output = result.stdout + result.stderr
            if bool(result.returncode) != bool(step["fails"]):
                sys.exit(f"{page.name}: exit status {result.returncode}\n{output}")
        elif step["mark"]:
            return f"{step['mark']}{extract_excerpt(output, step['selection'])}\n```"
        else:
            image = Image.open(max(working_directory.glob(step["source"]))).convert("RGB")
            image.thumbnail((900, 900), Image.Resampling.LANCZOS)
            image.quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(DOCS / step["image"])
        return step[0]

    for directory_name in ("data", "configs"):
        shutil.copytree(DOCS.parent / directory_name, working_directory / directory_name)
    page.write_text(STEP_PATTERN.sub(run_step, page.read_text("utf-8")), encoding="utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:] or GUIDES:
        with tempfile.TemporaryDirectory() as temporary_directory:
            run_guide(DOCS / Path(name).name, Path(temporary_directory))
