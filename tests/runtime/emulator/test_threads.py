import gc
import os
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from axfuse.ir.dialects.tensor.windows import Window
from axfuse.runtime import emulator, op
from axfuse.runtime.emulator.plan.schedule import lower
from axfuse.runtime.emulator.run.thread_pool import POOL
from axfuse.runtime.jit.isa import ISAS
from support import pipelines, programs
from support.guards import Guards, assert_same_bits, eager, run_guarded

BEST = next(isa for isa in ISAS.values() if isa.runs_here)

PRELUDE = """
import os, signal, threading, time, _thread
import numpy as np
from axfuse.runtime import emulator
from support import programs

segment, frame = programs.chain(layers=2)
run, expected = emulator.load(segment), segment(frame)

def check():
    assert np.array_equal(run(frame), expected)

def helpers():
    return sum(thread.name == "axfuse-helper" for thread in threading.enumerate())

def forever(work):
    def repeat():
        while True:
            work()
    threading.Thread(target=repeat, daemon=True).start()
"""


def run_script(folder, script):
    (folder / "script.py").write_text(PRELUDE + script)
    settings = {"AXFUSE_THREADS": "3", "PYTHONPATH": str(Path(programs.__file__).parents[1])}
    command = [sys.executable, "-W", "ignore::DeprecationWarning", folder / "script.py"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, timeout=120)
    assert not done.returncode and not done.stderr, done.stderr.decode()


@pytest.fixture(scope="module")
def chain():
    """A segment, some frames, and the reference's results for them."""
    segment, frame = programs.chain()
    frames = [frame, ~frame, frame[:, ::-1]]
    return segment, frames, list(map(segment, frames))


@pytest.mark.parametrize(("threads", "callers"), [(5, 1), (4, 2), (4, 5)])
def test_long_frames_are_exact_as_calls_come_and_go(chain, monkeypatch, threads, callers):
    monkeypatch.setenv("AXFUSE_THREADS", str(threads))
    segment, frames, expected = chain
    run = eager(segment, BEST)
    with ThreadPoolExecutor(callers) as executor:
        results = list(executor.map(run, frames * 8))
    assert np.array_equal(results, expected * 8)


def test_the_caller_finishes_alone_and_a_late_helper_writes_nothing(chain, monkeypatch):
    monkeypatch.setenv("AXFUSE_THREADS", "3")
    late = []
    monkeypatch.setattr(POOL, "submit", late.extend)
    segment, frames, expected = chain
    result = eager(segment, BEST)(frames[0])
    assert np.array_equal(result, expected[0])
    result[...] = 0
    assert len(late) == 2
    for job in late:
        job()
    assert not result.any()


@pytest.mark.parametrize(
    ("side", "threads", "context", "helpers"),
    [
        (96, 3, nullcontext, 2),
        (96, 1, nullcontext, 0),
        (96, 3, emulator.single_threaded, 0),
        (8, 3, nullcontext, 0),
    ],
)
def test_helpers_are_woken_only_when_they_pay(monkeypatch, side, threads, context, helpers):
    monkeypatch.delenv("AXFUSE_ISA", raising=False)
    monkeypatch.setenv("AXFUSE_THREADS", str(threads))
    submitted = []
    monkeypatch.setattr(POOL, "submit", submitted.extend)
    segment, frame = programs.chain(side)
    with context():
        emulator.load(segment)(frame)
    assert len(submitted) == helpers


def test_calls_in_flight_share_the_threads(monkeypatch):
    monkeypatch.setenv("AXFUSE_THREADS", "4")
    seen = []

    def second_call():
        with POOL.call() as threads:
            seen.extend((threads, POOL.thread_limit[0]))

    with POOL.call() as threads:
        other = threading.Thread(target=second_call)
        other.start()
        other.join()
        assert (threads, seen, POOL.thread_limit[0]) == (4, [2, 2], 4)


def test_idle_helpers_use_no_cpu_and_ctrl_c_and_exit_are_safe(tmp_path):
    run_script(
        tmp_path,
        """
assert helpers() == 0
check()
assert helpers() == 2
time.sleep(0.3)
start = time.process_time()
time.sleep(0.5)
assert time.process_time() - start < 0.05

signal.signal(signal.SIGINT, signal.default_int_handler)
for attempt in range(40):
    try:
        threading.Timer(0.002 + attempt / 7000, _thread.interrupt_main).start()
        while True:
            run(~frame)
    except KeyboardInterrupt:
        check()

forever(check)
time.sleep(0.05)
""",
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_child_forked_during_frames_planning_and_compiling_works(tmp_path):
    run_script(
        tmp_path,
        """
import itertools
from axfuse.runtime import op
from axfuse.runtime.jit.isa import GENERIC
from axfuse.runtime.jit.native import native

def add(f, amount):
    f.returns(f.scalar(np.int64) + amount)

def slow_pass(graph):
    time.sleep(0.01)
    return graph

def plan_and_compile(amounts=itertools.count()):
    op.seq(op.letterbox(8, 8)).optimized("cpu", extra=[slow_pass])(np.zeros((4, 4, 3), np.uint8))
    amount = next(amounts)
    assert native(add, GENERIC, amount)(1) == amount + 1

stop = threading.Event()

def churn():
    while not stop.is_set():
        plan_and_compile()
        check()

plan_and_compile()
others = [threading.Thread(target=churn) for _ in range(2)]
for other in others:
    other.start()
try:
    for attempt in range(4):
        time.sleep(attempt / 100)
        if not (child := os.fork()):
            signal.alarm(30)
            plan_and_compile()
            check()
            os._exit(helpers() != 2)
        assert os.waitpid(child, 0)[1] == 0
finally:
    stop.set()
""",
    )


def test_memory_is_flat_over_frames_sizes_and_threads(demo_axm, monkeypatch):
    detector = pipelines.detector(op.load(demo_axm)).optimized("cpu")

    def frames(first, count):
        """Sizes never repeat, so caches of geometry fill up and must then let go."""
        for i in range(first, first + count, 10):
            monkeypatch.setenv("AXFUSE_THREADS", str(1 + i % 3))
            images = [np.zeros((40 + n // 50, 40 + n % 50, 3), np.uint8) for n in range(i, i + 10)]
            detector.batch(images[:5])
            list(map(detector, images[5:]))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    frames(0, 30)
    tracemalloc.start()
    try:
        # The first time that more calls overlap, they take a workspace. A leak never stops.
        levels = (frames(first, 400) for first in range(30, 2030, 400))
        assert any(after - before < 200_000 for before, after in pairwise(levels))
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("threads", [2, 3, 7])
def test_threads_divide_the_channels_of_a_small_map(monkeypatch, kernel, threads):
    monkeypatch.setenv("AXFUSE_THREADS", str(threads))
    rng = np.random.default_rng(0)
    conv = programs.conv(rng, 64, 250, Window((kernel, kernel)))
    segment = programs.single_layer(conv, (2, 14, 14, 64), rng=rng)
    (buffer,), run = programs.buffers_for(segment, rng), eager(segment, BEST)
    assert lower(segment, BEST).launches[0].blocks > 1
    assert_same_bits(run_guarded(run, [buffer], Guards()), segment(buffer))
