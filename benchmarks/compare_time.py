"""Time `psoreg compare` with five rival models and four optimisers on one file, with Chinese figures."""

import argparse
import tempfile
import time
from pathlib import Path

import psoreg

RIVALS = ["svr", "forest", "boosting", "pls", "gp", "ga", "gwo", "woa", "ssa"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a table whose last column is the target")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    config = {"data": {"path": args.file}, "report": {"language": "zh", "formats": ["png", "pdf"]}}
    with tempfile.TemporaryDirectory() as output_directory:
        start_time = time.perf_counter()
        results = psoreg.compare(config, rivals=RIVALS, out=output_directory, jobs=args.jobs).results
        print(f"{time.perf_counter() - start_time:.0f} s with --jobs {args.jobs}")
    print({name: round(contender["cost"]["seconds"]) for name, contender in results["contenders"].items()})
    print(*results["summary"], sep="\n")
