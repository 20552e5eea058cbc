"""Reads a model that is already quantized, in ONNX's QDQ form, as a float graph.

The reader has folded its weights to floats. Each QuantizeLinear and DequantizeLinear pair around an
activation becomes a clip to what its codes can hold. That keeps a Relu which a quantizer merged
into the pair, and carries the scale through every pass: the clip's bounds are the ends of the grid.
"""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from axfuse.ir.dialects.onnx.opaque import opaque_op_type
from axfuse.ir.dialects.tensor.pointwise import Constant, Max, Min
from axfuse.ir.errors import CompileError
from axfuse.ir.graph import Builder, Graph, Node, Value
from axfuse.ir.traits import Trait
from axfuse.ir.types import Array

Bounds: TypeAlias = tuple[float, float]


def carries_scales(graph: Graph) -> bool:
    return any(opaque_op_type(node) == "DequantizeLinear" for node in graph.nodes)


def rounding_as_clips(graph: Graph) -> Graph:
    constants = {
        x.output: x.operator.value for x in graph.nodes if isinstance(x.operator, Constant)
    }
    builder = Builder()
    aliases: dict[Value, Value] = {}
    grids: dict[Value, Bounds] = {}
    for node in graph.nodes:
        builder.nodes.append(current := node.reading(aliases))
        if node.has(Trait.SELECTS) and len(found := {grids.get(x) for x in current.inputs}) == 1:
            grids.update((node.output, grid) for grid in found if grid)
        if opaque_op_type(node) != "DequantizeLinear" or not (grid := _grid(node, constants)):
            continue
        source, value = graph.producers.get(node.inputs[0]), node.output
        if source and _is_inverse(source, node, constants):
            value = aliases.get(source.inputs[0], source.inputs[0])
        if grids.get(value) != grid:
            value = _clip(builder, value, grid, node.operator.name)
            grids[value] = grid
        aliases[node.output] = value
    outputs = [aliases.get(y, y) for y in graph.outputs]
    return builder.finish().between(graph.inputs, outputs)


def _grid(node: Node, constants: Mapping[Value, Array]) -> Bounds | None:
    """The lowest and highest real that a DequantizeLinear gives, unless only a run can tell."""
    codes, *parameters = node.inputs
    if codes.type.dtype not in (np.int8, np.uint8):
        raise CompileError(
            f"the model is already quantized, and {node.label} reads {codes.type.dtype} where the "
            "device has 8-bit integers; compile the float model instead"
        )
    if node.output.type.dtype != np.float32 or not all(x in constants for x in parameters):
        return None
    scale, zero_point, *_ = *(constants[x].astype(np.float64) for x in parameters), 0.0
    limits = np.iinfo(str(codes.type.dtype))
    ends = np.array([(code - zero_point) * scale for code in (limits.min, limits.max)])
    return float(ends.min()), float(ends.max())


def _is_inverse(quantize: Node, dequantize: Node, constants: Mapping[Value, Array]) -> bool:
    """Scales for each channel would need a clip for each, so such a pair stays as it is."""
    if opaque_op_type(quantize) != "QuantizeLinear":
        return False
    first, second = ([constants.get(x) for x in node.inputs[1:]] for node in (quantize, dequantize))
    return (
        quantize.inputs[0].type.dtype == np.float32
        and quantize.inputs[0].type.is_static
        and len(first) == len(second)
        and all(
            a is not None and a.size == 1 and a == b for a, b in zip(first, second, strict=True)
        )
    )


def _clip(builder: Builder, value: Value, grid: Bounds, name: str) -> Value:
    low, high = (np.array(end, np.float32) for end in grid)
    raised = builder.add(Max(low, name=name), value)
    builder.nodes.append(Node(Min(high, name=name), (raised,), (Value(value.type, value.name),)))
    return builder.nodes[-1].output
