"""Takes a model through `compiler.build` and `op.load`, and judges it against onnxruntime."""

import tempfile
import warnings
from pathlib import Path

import numpy as np

from axfuse import compiler
from axfuse.ir.dialects.onnx.reader import inputs_of
from axfuse.runtime import op
from support.onnx_models import run_source


def samples_for(model, count=4):
    random = np.random.default_rng(1)
    types = [type for _, type in inputs_of(model)]

    def draw(type):
        low, high = (0, 256) if type.dtype == np.uint8 else (-2, 2)
        return np.asarray(random.uniform(low, high, type.dims), type.dtype)

    return [tuple(map(draw, types)) for _ in range(count)]


def built(model, samples, **settings):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "nothing in this model runs on the device")
        config, path = compiler.CompilerConfig(**settings), Path(folder, "model.axm")
        return op.load(compiler.build(model, path, calibration=samples, config=config))


def outputs_of(operator, inputs):
    result = operator(*inputs)
    return list(result) if isinstance(result, tuple) else [result]


def assert_near(actual, expected, share=0.03):
    """Floats lie within `share` of their tensor's largest value, and all else is equal."""
    for ours, theirs in zip(actual, expected, strict=True):
        if isinstance(theirs, np.ndarray) and theirs.dtype.kind == "f":
            margin = share * np.abs(theirs).max(initial=0) + 1e-6
            np.testing.assert_allclose(ours, theirs, atol=margin, rtol=0, strict=True)
        else:
            np.testing.assert_equal(ours, theirs)


def snr_db(expected, actual):
    expected = np.array(expected, np.float64)
    return 10 * np.log10(expected.var() / (np.mean((np.array(actual) - expected) ** 2) + 1e-60))


def assert_compiles(model, segments=1, reference=None, samples=None, share=0.03, **settings):
    """`reference` is a model of the same meaning, for one that onnxruntime cannot judge."""
    reference = reference or model
    samples = samples or samples_for(reference)
    loaded = built(model, samples, **settings)
    assert_near(outputs_of(loaded, samples[0]), run_source(reference, samples[0]), share)
    placement = compiler.check(model, compiler.CompilerConfig(**settings))
    assert segments in (None, placement.segments), placement
    return loaded
