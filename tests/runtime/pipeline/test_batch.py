import threading
from contextvars import ContextVar

import numpy as np
import pytest

from axfuse.runtime import op
from axfuse.runtime.emulator.run.thread_pool import POOL
from support.pipelines import noise, prepare


@pytest.fixture(autouse=True)
def _three_threads(monkeypatch):
    monkeypatch.setenv("AXFUSE_THREADS", "3")


def test_results_are_those_of_single_calls(demo_axm):
    model = op.seq(prepare(160), op.load(demo_axm)).optimized("cpu")
    images = [noise(90 + i, 200 - i, seed=i) for i in range(12)]
    np.testing.assert_equal(model.batch(iter(images)), list(map(model, images)))
    assert model.batch([]) == []


def test_frames_overlap_in_the_callers_context_with_one_thread_each():
    label, together = ContextVar("label"), threading.Barrier(3, timeout=60)

    def step(x):
        together.wait()
        with POOL.call() as threads:
            return x, label.get(), threads

    label.set("caller's")
    results = op.seq(op.operator(step)).batch(range(9))
    assert results == [(x, "caller's", 1) for x in range(9)]


@pytest.mark.parametrize("threads", ["1", "3"])
def test_the_first_error_keeps_its_type_and_names_its_frame(monkeypatch, threads):
    monkeypatch.setenv("AXFUSE_THREADS", threads)
    with pytest.raises(ZeroDivisionError, match="in frame 2,"):
        op.seq(op.operator(lambda x: 1 / x)).batch([1, 2, 0, 4, 0])


@pytest.mark.parametrize("image", ["street.jpg", noise(8, 8)], ids=["path", "array"])
def test_one_image_is_not_taken_for_a_batch(image):
    with pytest.raises(TypeError, match="list of images"):
        prepare(16).batch(image)
