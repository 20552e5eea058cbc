"""Reduces the compiler's stages, and a file's device layers, to the work that they are."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from axfuse.compiler.estimate.work import Kind, Tensor, Work
from axfuse.compiler.quantization.transposed import as_blockwise
from axfuse.compiler.stages import Stage
from axfuse.ir.dialects.device import indexing, layers
from axfuse.ir.dialects.tensor import movement, pointwise, spatial
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.graph import Node, Value
from axfuse.ir.traits import Trait

_BILINEAR = Window((2, 2))


def describe_stage(stage: Stage, tensor: Callable[[Value], Tensor] | None = None) -> Iterator[Work]:
    tensor = tensor or cache(tensor_of)
    inputs, output = tuple(map(tensor, stage.inputs)), tensor(stage.output)
    if stage.head is None:
        yield Work(stage.name, Kind.MAP, inputs, output)
    elif isinstance(operator := stage.head.operator, spatial.ConvTranspose):
        batch, *size = stage.inputs[0].type.dims
        conv = as_blockwise(operator, *size).conv
        channels, height, width = conv.output_size(*size)
        blocks = Tensor(batch * height, width, channels, output.itemsize)
        yield Work(stage.name, Kind.DENSE, inputs, blocks, conv.window, 1)
        yield Work(stage.name, Kind.VIEW, (blocks,), output)
    else:
        kind, details = _classify(stage.head)
        yield Work(stage.name, kind, inputs, output, **details)


def tensor_of(value: Value) -> Tensor:
    """A float tensor counts as its codes, which are int8 until it has a quantization."""
    held = value.type
    if held.dtype is not None and held.dtype.kind == "i":
        batch, height, width, channels = held.dims
        return Tensor(batch * height, width, channels, held.dtype.itemsize)
    batch, channels, height, width = held.dims
    itemsize = held.quantization.dtype.itemsize if held.quantization else 1
    return Tensor(batch * height, width, channels, itemsize)


def _classify(node: Node) -> tuple[Kind, dict[str, Any]]:
    match node.operator:
        case layers.Conv(window=window, weight=weight, depthwise=depthwise):
            kind = Kind.DEPTHWISE if depthwise else Kind.DENSE
            return kind, {"window": window, "weight_itemsize": weight.itemsize}
        case spatial.Conv(window=window, groups=groups):
            kind = Kind.DEPTHWISE if groups > 1 else Kind.DENSE
            return kind, {"window": window, "weight_itemsize": 1}
        case (
            layers.MaxPool(window=window)
            | layers.AveragePool(window=window)
            | spatial.MaxPool(window=window)
            | spatial.AveragePool(window=window)
        ):
            return Kind.DEPTHWISE, {"window": window}
        case layers.Interpolate():
            return Kind.DEPTHWISE, {"window": _BILINEAR}
        case spatial.Resize(mode=mode) if mode != "nearest":
            return Kind.DEPTHWISE, {"window": _BILINEAR}
        case layers.Concat() | movement.Concat():
            return Kind.CONCAT, {}
        case layers.Channels() | movement.Slice(axis=1):
            return Kind.SLICE, {}
        case layers.DepthToSpace() | indexing.Constant() | pointwise.Constant():
            return Kind.VIEW, {}
        case layers.Map() | layers.Sample() | indexing.Gather() | spatial.Pad():
            return Kind.MAP, {}
    if heads := getattr(node.operator, "heads", 0):
        return Kind.ATTENTION, {"groups": heads}
    if node.macs:
        return Kind.PRODUCT, {"groups": getattr(node.operator, "groups", 1)}
    return Kind.MAP if node.has(Trait.SELECTS) else Kind.REDUCE, {}
