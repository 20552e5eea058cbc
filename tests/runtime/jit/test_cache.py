"""Each run is a new process, since a process also remembers the kernels that it has linked."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import numpy as np
from axfuse.runtime.jit.isa import GENERIC
from axfuse.runtime.jit.native import native

def add(f, amount):
    print("generated", end=" ")
    f.returns(f.scalar(np.int64) + amount)

print(native(add, GENERIC, 1)(40), native(add, GENERIC, 2)(40))
"""
COLD, WARM = "generated generated 41 42", "41 42"


@pytest.fixture
def run(tmp_path):
    def run(script=SCRIPT):
        (tmp_path / "script.py").write_text(script)
        environment = os.environ | {"AXFUSE_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, tmp_path / "script.py"]
        return subprocess.check_output(command, env=environment, text=True).strip()

    return run


def test_a_warm_cache_generates_nothing_until_the_generator_changes(run):
    assert [run(), run()] == [COLD, WARM]
    assert run(SCRIPT.replace("+ amount", "- amount")) == "generated generated 39 38"


@pytest.mark.parametrize(
    "damage",
    [
        lambda a, b: (b"", b[:-100]),
        lambda a, b: (a[:-1] + bytes([a[-1] ^ 1]), b"\xff" + b),
        lambda a, b: (b, a),
    ],
    ids=["cut", "altered", "swapped"],
)
def test_damaged_entries_are_rebuilt(run, tmp_path, damage):
    run()
    entries = list((tmp_path / "cache" / "kernels").iterdir())
    for entry, content in zip(entries, damage(*(x.read_bytes() for x in entries)), strict=True):
        entry.write_bytes(content)
    assert [run(), run()] == [COLD, WARM]


def test_a_cache_that_cannot_be_written_only_costs_time(run, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder belongs")
    assert [run(), run()] == [COLD, COLD]
