"""Writes small ONNX models node by node."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from axfuse.ir.dialects.onnx.protos import declare, opsets_of
from axfuse.ir.dialects.onnx.reader import inputs_of
from axfuse.ir.dialects.onnx.upgrade import upgrade
from axfuse.ir.types import Array


class Network:
    """`net.Relu(x)` appends a node and gives its result's name. Arrays become initializers."""

    def __init__(self, opset: int = 17, prefix: str = "", seed: int = 0) -> None:
        self.opsets, self.prefix = {"": opset}, prefix
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.functions: list[onnx.FunctionProto] = []
        self.random = np.random.default_rng(seed)

    def input(self, *shape: int, dtype: DTypeLike = np.float32, name: str = "") -> str:
        name = name or f"{self.prefix}in{len(self.inputs)}"
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def weights(self, *shape: int) -> Array:
        return self.random.standard_normal(shape).astype(np.float32)

    def constant(self, value: Any) -> str:
        """Python floats become float32, and Python integers int64."""
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray):
            array = array.astype(np.float32)
        name = f"{self.prefix}constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def node(
        self, op_type: str, *inputs: Any, results: int = 1, name: str | None = None, **settings: Any
    ) -> Any:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        stem = f"{self.prefix}{op_type}{len(self.nodes)}"
        outputs = [f"{stem}:{index}" for index in range(results)]
        name = stem if name is None else name
        self.nodes.append(helper.make_node(op_type, names, outputs, name, **settings))
        return outputs[0] if results == 1 else outputs

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        return partial(self.node, op_type)

    def conv(self, x: str, reads: int, writes: int, kernel: int = 1, **settings: Any) -> Any:
        """A convolution with a bias, which keeps the size and roughly the range."""
        weight = self.weights(writes, reads // settings.get("group", 1), kernel, kernel)
        settings.setdefault("pads", [kernel // 2] * 4)
        return self.Conv(x, weight / weight[0].size ** 0.5, self.weights(writes), **settings)

    def batch_norm(self, x: str, channels: int) -> Any:
        gain, bias, mean, deviation = self.weights(4, channels)
        return self.BatchNormalization(x, gain, bias, mean, deviation**2 + 0.5)

    def silu(self, x: str) -> Any:
        return self.Mul(x, self.Sigmoid(x))

    def inline(self, model: onnx.ModelProto, x: str) -> str:
        """Append a model that has one input, and give its first result's name."""
        if not model.functions:
            model = upgrade(model, self.opsets[""])
        part = onnx.compose.add_prefix_graph(model.graph, "part/")
        self.nodes += [
            helper.make_node("Identity", [x], [f"part/{inputs_of(model)[0][0]}"]),
            *part.node,
        ]
        self.initializers += part.initializer
        self.functions += model.functions
        self.opsets |= opsets_of(model)
        return part.output[0].name

    def graph(self, *outputs: str) -> onnx.GraphProto:
        declared = [declare(name, onnx.TypeProto()) for name in outputs]
        return helper.make_graph(self.nodes, "net", self.inputs, declared, self.initializers)

    def model(self, *outputs: str) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        return helper.make_model(
            self.graph(*outputs), opset_imports=opsets, ir_version=10, functions=self.functions
        )
