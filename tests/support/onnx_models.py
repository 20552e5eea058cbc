"""Builds small ONNX models, and judges graphs against onnxruntime on their source."""

import numpy as np
import onnxruntime
from onnx import TypeProto, helper, numpy_helper

from axfuse.ir import evaluate, verify
from axfuse.ir.onnx.protos import declare
from axfuse.ir.onnx.reader import from_onnx


class Net:
    """`net.Relu(x)` appends a node and gives its result's name. Arrays become initializers."""

    def __init__(self, opset=17, prefix=""):
        self.opsets, self.prefix = {"": opset}, prefix
        self.nodes, self.inputs, self.initializers = [], [], []
        self.random = np.random.default_rng(0)

    def input(self, *shape, dtype=np.float32, name=None):
        name = name or f"{self.prefix}in{len(self.inputs)}"
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def weights(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def constant(self, value):
        """Python floats become float32, and Python integers int64."""
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray):
            array = array.astype(np.float32)
        name = f"{self.prefix}constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def node(self, op_type, *inputs, results=1, name=None, **attributes):
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        stem = f"{self.prefix}{op_type}{len(self.nodes)}"
        outputs = [f"{stem}:{index}" for index in range(results)]
        name = stem if name is None else name
        self.nodes.append(helper.make_node(op_type, inputs, outputs, name, **attributes))
        return outputs[0] if results == 1 else outputs

    def __getattr__(self, op_type):
        return lambda *inputs, **attributes: self.node(op_type, *inputs, **attributes)

    def conv(self, x, reads, writes, kernel=1, **attributes):
        """A convolution with a bias, which keeps the size and roughly the range."""
        weight = self.weights(writes, reads // attributes.get("group", 1), kernel, kernel)
        attributes.setdefault("pads", [kernel // 2] * 4)
        return self.Conv(x, weight / weight[0].size ** 0.5, self.weights(writes), **attributes)

    def batch_norm(self, x, channels):
        gain, bias, mean, deviation = self.weights(4, channels)
        return self.BatchNormalization(x, gain, bias, mean, deviation**2 + 0.5)

    def silu(self, x):
        return self.Mul(x, self.Sigmoid(x))

    def graph(self, *outputs):
        declared = [declare(name, TypeProto()) for name in outputs]
        return helper.make_graph(self.nodes, "net", self.inputs, declared, self.initializers)

    def model(self, *outputs):
        opsets = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        return helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=10)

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
