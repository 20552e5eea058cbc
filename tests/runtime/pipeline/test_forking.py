"""A child that is forked while another thread is inside axfuse can do the same work."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from axfuse.cli.demo.command import MODEL
from axfuse.ir.dialects.onnx import session
from axfuse.runtime import op
from axfuse.runtime.postamble.operators import PostambleKernel

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]
X = np.zeros((1, 3, 160, 160), np.float32)


def start(target):
    child = multiprocessing.get_context("fork").Process(target=target, daemon=True)
    child.start()
    return child


def test_a_child_can_run_and_drop_a_session_that_has_threads():
    held = [session.open_session(onnx.load(MODEL), optimize=False, threads=2)]
    child = start(lambda: held.pop().run(None, {"images": X}))
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("work", ["opening a model", "opening a tail", "running a kernel"])
def test_a_child_finds_no_lock_held(monkeypatch, work):
    parent, entered, forked = os.getpid(), threading.Event(), threading.Event()

    def pause(x):
        if os.getpid() == parent:
            entered.set()
            forked.wait(60)
        return x

    readable = session._readable
    monkeypatch.setattr(session, "_readable", lambda model: readable(pause(model)))
    tail, kernel = session.LazySession(lambda: onnx.load(MODEL)), PostambleKernel(pause, None)
    target = {
        "opening a model": lambda: op.onnx_model(MODEL, provider="CPU"),
        "opening a tail": lambda: tail.run([X]),
        "running a kernel": lambda: kernel(X),
    }[work]
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(target)
        assert entered.wait(60)
        child = start(target)
        forked.set()
        running.result()
    child.join(60)
    assert child.exitcode == 0
