"""Run all the speed benchmarks, each in a process of its own. Leave the computer otherwise idle."""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    for script in ("epoch.py", "classic.py", "commands.py", "cron_line.py"):
        subprocess.run([sys.executable, Path(__file__).with_name(script)], check=True)
