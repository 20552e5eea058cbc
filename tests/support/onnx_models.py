"""Builds small ONNX models, and judges graphs against onnxruntime on their source."""

import numpy as np
import onnxruntime

from axfuse.ir import evaluate, verify
from axfuse.ir.dialects.onnx.reader import from_onnx
from axfuse.passes.testing.network import Network


class Net(Network):
    def read(self, *outputs):
        return from_onnx(self.model(*outputs)).graph


def sample_inputs(graph):
    random = np.random.default_rng(1)
    types = [value.type for value in graph.inputs]
    samples = [np.asarray(2 * random.standard_normal(x.dims)) for x in types]
    return [
        np.asarray(sample if x.dtype.kind == "f" else np.maximum(sample, 0), x.dtype)
        for sample, x in zip(samples, types, strict=True)
    ]


def run_source(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [x.name for x in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def assert_close(actual, expected, tolerance=1e-5):
    for ours, theirs in zip(actual, expected, strict=True):
        if not isinstance(theirs, np.ndarray) or theirs.dtype.kind != "f":
            np.testing.assert_equal(ours, theirs)
            continue
        margin = tolerance * max(1, np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=margin, strict=True)


def assert_computes(graph, model, tolerance=1e-5):
    """The graph is well formed, and its operators' own meaning gives the model's results."""
    verify(graph)
    inputs = sample_inputs(graph)
    assert_close(evaluate(graph, *inputs), run_source(model, inputs), tolerance)


def kinds(graph):
    return [node.operator.kind() for node in graph.nodes]
