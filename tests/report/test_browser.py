"""The pages as a real browser lays them out."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
BROWSER_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
INSPECTION_SCRIPT = """<script>
onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const isClipped = label => {
    const inner = label.getBoundingClientRect(), outer = label.closest("svg").getBoundingClientRect();
    return inner.left < outer.left || inner.right > outer.right || inner.top < outer.top || inner.bottom > outer.bottom;
  };
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    verdictTop: page.getElementById("verdict").getBoundingClientRect().top,
    injectedCount: all("b, i, script, link, img, [src]").length,
    plots: all("svg").map(svg => svg.getBoundingClientRect().height),
    labels: all("svg text").map(label => label.textContent),
    clipped: all("svg text").filter(isClipped).map(label => label.textContent),
    text: page.body.innerText,
  };
}));
</script>"""


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium on the PATH")
def test_pages_fit_wide_and_narrow_screens_and_keep_names_as_text(
    run_cli, special_names_config, special_names, tmp_path
):
    for arguments in (["run"], ["compare", "--folds", 2]):
        assert run_cli(*arguments, special_names_config, "--jobs", 1).exit_code == 0
    pages = [html.escape(path.read_text("utf-8")) for path in sorted(Path("runs").glob("*/*/report.html"))]
    frames = [f'<iframe width={width} height=800 srcdoc="{page}"></iframe>' for page in pages for width in (1200, 360)]
    harness = tmp_path / "harness.html"
    harness.write_text(f"<meta charset=utf-8>{INSPECTION_SCRIPT}{''.join(frames)}", encoding="utf-8")
    command = [BROWSER, *BROWSER_FLAGS, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", harness.as_uri()]
    output = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    views = json.loads(html.unescape(re.search("<body>(.*)</body>", output, re.DOTALL)[1]))

    assert [len(view["plots"]) for view in views] == [9, 9, 8, 8]
    for view in views:
        assert (view["overflow"], view["injectedCount"], view["clipped"]) == (0, 0, [])
        assert view["verdictTop"] < 250
        assert min(view["plots"]) > 80
        assert special_names[-1] in view["labels"]
        assert all(name in view["text"] for name in special_names)
    assert set(special_names) <= set(views[0]["labels"])
