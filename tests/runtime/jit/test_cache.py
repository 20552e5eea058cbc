import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from axfuse.runtime.jit import cache, symbols
from axfuse.runtime.jit import native as jit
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


CALLER = """
import numpy as np
from axfuse.runtime.jit import subroutine
from axfuse.runtime.jit.isa import GENERIC
from axfuse.runtime.jit.native import native

@subroutine
def add(f, amount, total):
    print("generated", end=" ")
    total[0] = total[0] + amount

def add_twice(f, last):
    total = f.pointer(np.int64)
    add(f, 1, total)
    add(f, last, total)
    f.returns(total[0])

print(*(native(add_twice, GENERIC, last)(np.array([40])) for last in (1, 2)))
"""


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("AXFUSE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


@pytest.fixture
def run(entries, tmp_path, monkeypatch, capsys):
    def run(script):
        """As in a new process, which has linked nothing and read no source."""
        monkeypatch.setattr(jit, "_linked", {})
        symbols._source_digest.cache_clear()
        (tmp_path / "script.py").write_text(script)
        runpy.run_path(str(tmp_path / "script.py"))
        return capsys.readouterr().out.strip()

    return run


def test_only_what_is_damaged_or_changed_is_generated_again(entries, run):
    assert run(SCRIPT) == "generated generated 41 42"
    damaged = next(entries.iterdir())
    intact = damaged.read_bytes()
    damaged.write_bytes(intact[:-100])
    assert run(SCRIPT) == "generated 41 42"
    assert damaged.read_bytes() == intact
    assert run(SCRIPT.replace("+ amount", "- amount")) == "generated generated 39 38"


@pytest.mark.parametrize("linker", ["own", "LLVM"])
def test_callers_share_a_subroutine_and_rebuild_it_if_it_is_lost(entries, run, linker, monkeypatch):
    if linker == "LLVM":
        monkeypatch.setattr(jit.elf, "load", lambda *_: None)
    assert run(CALLER) == "generated generated 42 43"
    assert run(CALLER) == "42 43"
    next(x for x in entries.glob("add_*") if "twice" not in x.name).unlink()
    assert run(CALLER) == "generated 42 43"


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


def test_a_reader_never_sees_half_of_a_racing_write(entries):
    content = bytes(1 << 20)

    def write_and_read(_):
        cache.write("a", content)
        return cache.read("a") == content

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_and_read, range(32)))
    assert [path.name for path in entries.iterdir()] == ["a"]


def test_a_cache_that_cannot_be_written_only_costs_time(entries):
    def double(f):
        f.returns(f.scalar(np.int64) * 2)

    entries.parent.write_text("a file where the folder belongs")
    assert native(double, GENERIC)(21) == 42
