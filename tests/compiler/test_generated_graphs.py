"""Properties of the whole compiler, over generated graphs and ONNX's own test cases."""

import random
import runpy
from pathlib import Path

import numpy as np
from hypothesis import given, settings

from axfuse import compiler
from axfuse.ir.interpreter import evaluate
from axfuse.passes.testing import onnx_graphs
from support.compiling import built, outputs_of, samples_for
from support.onnx_models import run_source


@settings(max_examples=60, deadline=None)
@given(onnx_graphs())
def test_a_compiled_graph_follows_its_source(model):
    samples = samples_for(model, 8)
    loaded = built(model, samples)
    actual = [outputs_of(loaded, x) for x in samples]
    expected = [run_source(model, x) for x in samples]
    share = 0.05 if compiler.check(model).segments else 1e-5
    for ours, theirs in zip(zip(*actual, strict=True), zip(*expected, strict=True), strict=True):
        ours, theirs = np.array(ours), np.array(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert np.abs(ours - theirs).mean() <= share * max(np.abs(theirs).max(), 1)
    # The file's native code gives the bits that the operators define.
    np.testing.assert_equal(actual[0], evaluate(loaded.model.graph, *samples[0]))


def test_a_sample_of_the_backend_cases():
    script = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "backend_cases.py"))
    cases = random.Random(0).sample(script["device_cases"](), 80)
    verdicts = {case.name: script["judge"](case)[0] for case in cases}
    assert [name for name, verdict in verdicts.items() if verdict == "WRONG"] == []
    assert list(verdicts.values()).count("device") >= 20
