"""Generated graphs and pipelines: `./dev stress [COUNT [SEED]]`.

A graph must stay near its source, and give in native code the bits of the NumPy reference, in 8
and in 16 bits. A pipeline must give the same results unfused, fused, and fused in NumPy.
"""

import os
import sys
import traceback
import warnings
from collections import Counter
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from axfuse.ir import evaluate
from axfuse.passes.testing import inputs_for, onnx_graphs, pipelines
from axfuse.passes.testing.comparing import difference
from support.compiling import built, outputs_of, samples_for
from support.onnx_models import run_source

FRAMES = 3
"""Trackers and kept borders carry state from one to the next."""
MEAN_ERROR = {"auto": 0.1, "int16": 0.01}
"""As a share of an output's peak. These graphs calibrate on a handful of elements."""


def check_graph(data: st.DataObject) -> None:
    model, precision = data.draw(onnx_graphs()), data.draw(st.sampled_from(["auto", "int16"]))
    samples = samples_for(model)
    loaded = built(model, samples, precision=precision)
    found = outputs_of(loaded, samples[0])
    np.testing.assert_equal(found, evaluate(loaded.model.graph, *samples[0]))
    np.testing.assert_equal(found, outputs_of(loaded.optimized(), samples[0]))
    for ours, theirs in zip(found, run_source(model, samples[0]), strict=True):
        assert ours.shape == theirs.shape
        assert np.abs(ours - theirs).mean() <= MEAN_ERROR[precision] * max(
            np.abs(theirs).max(), 1
        ), f"{precision}\n{onnx.printer.to_text(model)}"


def check_pipeline(data: st.DataObject) -> None:
    pipeline = data.draw(pipelines())
    frames = [data.draw(inputs_for(pipeline)) for _ in range(FRAMES)]
    with patch.dict(os.environ, AXFUSE_ISA="reference"):
        meaning = list(map(pipeline.copy().optimized(), frames))
    for form in (pipeline.copy(), pipeline.copy().optimized()):
        for expected, found in zip(meaning, map(form, frames), strict=True):
            assert not (complaint := difference(expected, found)), f"{complaint}\n{pipeline}"


def main(count: int = 10_000, start: int = 0) -> int:
    warnings.simplefilter("ignore")
    tally = Counter[tuple[str, str]]()
    for check in (check_graph, check_pipeline):

        @seed(start)
        @settings(
            max_examples=count // 2,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(st.just(check), st.data())
        def run(check: Any, data: st.DataObject) -> None:
            try:
                check(data)
                tally[check.__name__, "same"] += 1
            except (AssertionError, ArithmeticError, LookupError, TypeError, ValueError):
                tally[check.__name__, "FAILED"] += 1
                print(f"case {tally.total()} fails:\n{traceback.format_exc(-3)[:8000]}", flush=True)

        run()
    for (kind, result), cases in sorted(tally.items()):
        print(f"{kind:15} {result:7} {cases:6}")
    return any(result == "FAILED" for _, result in tally)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
