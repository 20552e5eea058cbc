"""Export the models that the benchmarks compile, skipping those that the folder already has.

    python3 -m venv export-env
    export-env/bin/pip install -r benchmarks/export/requirements.txt
    export-env/bin/python benchmarks/export trained exports/trained [NAME...]

It has an environment of its own because it needs torchvision, which fixes the version of torch.
Whisper's samples are spoken by the program `flite`.
"""

import argparse
import importlib
import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch

COLLECTIONS = ("trained", "sweep", "zoo")


def main() -> int:
    parser = argparse.ArgumentParser(description="Export models for the benchmarks.")
    parser.add_argument("collection", choices=COLLECTIONS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only the files whose names start like this")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    arguments.folder.mkdir(parents=True, exist_ok=True)

    failed = []
    for name, write in importlib.import_module(arguments.collection).files().items():
        path = arguments.folder / name
        if path.exists() or not name.startswith(tuple(arguments.names) or ""):
            continue
        start = time.perf_counter()
        torch.manual_seed(0)
        # A file appears only once it is whole, so that a stopped run can go on.
        with tempfile.TemporaryDirectory(dir=arguments.folder, prefix=".") as scratch:
            try:
                write(Path(scratch, name))
            except Exception as error:
                failed.append(name)
                print(f"{name} failed: {error!r:.600}", flush=True)
                continue
            Path(scratch, name).rename(path)
        print(f"{name}: {time.perf_counter() - start:.0f} s", flush=True)
    if failed:
        print("Not exported:", ", ".join(failed), file=sys.stderr)
    return bool(failed)


sys.exit(main())
