"""Small float ONNX models written node by node, and onnxruntime's answers for them."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from axfuse.ir.dialects.device.boundary import DeviceSegment
from axfuse.ir.interpreter import evaluate


class Network:
    """`net.Relu("x")` appends a node and returns its output's name. Arrays become constants."""

    def __init__(self, **input_shapes):
        self.input_shapes = input_shapes
        self.nodes, self.constants = [], []
        self.random = np.random.default_rng(0)

    def __getattr__(self, op_type):
        def append(*inputs, name=None, **attributes):
            name = name or f"{op_type}{len(self.nodes)}"
            names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
            self.nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
            return name

        return append

    def _constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def conv(self, x, inputs, outputs, size=3, group=1, **attributes):
        """A size-preserving Conv whose random weights keep the variance."""
        shape = (outputs, inputs // group, size, size)
        weight = self.random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        attributes.setdefault("pads", [size // 2] * 4)
        return self.Conv(x, weight, self.random.normal(0, 0.2, outputs), group=group, **attributes)

    def model(self, *outputs):
        def declare(name, shape=None):
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

        inputs = [declare(*entry) for entry in self.input_shapes.items()]
        results = list(map(declare, outputs))
        graph = helper.make_graph(self.nodes, "net", inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)

    def samples(self, count=4, low=-1, high=1):
        shapes = self.input_shapes.values()
        return [
            tuple(self.random.uniform(low, high, shape).astype(np.float32) for shape in shapes)
            for _ in range(count)
        ]


def run_float(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {x.name: y for x, y in zip(model.graph.input, inputs, strict=True)})


def run_reference(quantized, *inputs):
    """A quantized model's outputs by the NumPy meaning of its layers."""
    return evaluate(quantized.model.graph, *inputs)


def segments_of(quantized):
    operators = (node.operator for node in quantized.model.graph.nodes)
    return [x for x in operators if isinstance(x, DeviceSegment)]
