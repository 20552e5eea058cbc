import subprocess
import sys

import numpy as np
import pytest

from axfuse.runtime.jit import cache
from axfuse.runtime.jit.isa import GENERIC
from axfuse.runtime.jit.native import native

SCRIPT = """
import numpy as np
from axfuse.runtime.jit.isa import GENERIC
from axfuse.runtime.jit.native import native

def add(f, amount):
    print("generated", end=" ")
    f.returns(f.scalar(np.int64) + amount)

print(native(add, GENERIC, 1)(40), native(add, GENERIC, 2)(40))
"""


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("AXFUSE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


def test_a_new_process_generates_only_what_is_damaged_or_changed(entries, tmp_path):
    def run(script):
        (tmp_path / "script.py").write_text(script)
        return subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True).strip()

    assert run(SCRIPT) == "generated generated 41 42"
    damaged = next(entries.iterdir())
    intact = damaged.read_bytes()
    damaged.write_bytes(intact[:-100])
    assert run(SCRIPT) == "generated 41 42"
    assert damaged.read_bytes() == intact
    assert run(SCRIPT.replace("+ amount", "- amount")) == "generated generated 39 38"


@pytest.mark.parametrize(
    "damage",
    [lambda _, __: b"", lambda own, _: own[:-1] + b"?", lambda _, other: other],
    ids=["empty", "altered", "swapped"],
)
def test_a_damaged_entry_is_a_miss(entries, damage):
    cache.write("a", b"first\ncode")
    cache.write("b", b"second\ncode")
    assert sorted(path.name for path in entries.iterdir()) == ["a", "b"]
    (entries / "a").write_bytes(damage((entries / "a").read_bytes(), (entries / "b").read_bytes()))
    assert [cache.read("a"), cache.read("b")] == [None, b"second\ncode"]


def test_a_cache_that_cannot_be_written_only_costs_time(entries):
    def double(f):
        f.returns(f.scalar(np.int64) * 2)

    entries.parent.write_text("a file where the folder belongs")
    assert native(double, GENERIC)(21) == 42
