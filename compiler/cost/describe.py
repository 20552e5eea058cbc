"""Reduces the compiler's stages, and a file's device layers, to the work that they are."""

from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from axfuse.compiler.cost.work import (
    IMAGE_CHANNELS,
    DeviceWork,
    HostWork,
    Kind,
    Tensor,
    Work,
    Workload,
)
from axfuse.compiler.quantization.transposed import as_blockwise
from axfuse.compiler.stages import Stage
from axfuse.ir.dialects.device import indexing, layers
from axfuse.ir.dialects.device.boundary import DeviceSegment, Segment
from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.dialects.tensor import movement, pointwise, spatial
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.errors import CompileError
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.traits import Trait
from axfuse.passes.partition import DeviceRegion, HostRegion

_BILINEAR = Window((2, 2))


def describe(graph: Graph, wide: Container[Value] = ()) -> Workload:
    """`graph` holds regions of stages, whose `wide` tensors have 16 bits, or a file's steps."""
    parts: list[DeviceWork | HostWork] = []
    for step in (node.operator for node in graph.nodes):
        if isinstance(step, DeviceRegion):
            parts.append(_on_device(step.graph, wide))
        elif isinstance(step, DeviceSegment):
            parts.append(_on_device(step.program, wide))
        elif isinstance(step, HostRegion | HostSegment):
            parts.append(_on_host(step.name, step.graph))
        elif isinstance(step, Segment):
            raise CompileError(
                "this model holds a vendor's binary, whose layers are unknown; estimate its source"
            )
    return parts


def _on_host(name: str, graph: Graph) -> HostWork:
    nodes = [x for x in graph.nodes if x.inputs and not x.has(Trait.MOVES_DATA)]
    elements = sum(y.type.size for x in nodes for y in x.outputs if y.type.is_static)
    return HostWork(name, sum(x.macs for x in nodes), elements)


def _on_device(graph: Graph, wide: Container[Value]) -> DeviceWork:
    @cache
    def tensor(value: Value) -> Tensor:
        found = replace(tensor_of(value), itemsize=2) if value in wide else tensor_of(value)
        return replace(found, is_image=found.channels <= IMAGE_CHANNELS and value in graph.inputs)

    works: list[Work] = []
    for node in graph.nodes:
        if isinstance(node.operator, Stage):
            works += describe_stage(node.operator, tensor)
        else:
            kind, details = _classify(node)
            inputs = tuple(map(tensor, node.inputs))
            works.append(Work(node.operator.name, kind, inputs, tensor(node.output), **details))
    inputs, outputs = (tuple(map(tensor, x)) for x in (graph.inputs, graph.outputs))
    return DeviceWork(inputs, _regrouped(works), outputs, graph.outputs[0].shape[0])


def _regrouped(works: list[Work]) -> tuple[Work, ...]:
    """The chip runs a grouped convolution as one dense matrix, zeros included.

    The compiler has cut it into slices, convolutions and a concat, all under its one name.
    """
    made = {x.output: x for x in works}
    layers = dict(made)
    for concat in (x for x in works if x.kind is Kind.CONCAT):
        convs = [made[x] for x in concat.inputs if x in made and made[x].kind is Kind.DENSE]
        slices = [made[x.inputs[0]] for x in convs if x.inputs[0] in made]
        if len(slices) == len(concat.inputs) and all(
            x.kind is Kind.SLICE and x.name == concat.name and x.inputs == slices[0].inputs
            for x in slices
        ):
            for part in (*slices, *convs):
                layers.pop(part.output, None)
            layers[concat.output] = replace(convs[0], inputs=slices[0].inputs, output=concat.output)
    return tuple(layers.values())


def describe_stage(stage: Stage, tensor: Callable[[Value], Tensor] | None = None) -> Iterator[Work]:
    tensor = tensor or cache(tensor_of)
    inputs, output = tuple(map(tensor, stage.inputs)), tensor(stage.output)
    itemsize = stage.weight_dtype.itemsize if stage.conv else 0
    if stage.head is None:
        yield Work(stage.name, Kind.MAP, inputs, output)
    elif isinstance(operator := stage.head.operator, spatial.ConvTranspose):
        batch, *size = stage.inputs[0].type.dims
        conv = as_blockwise(operator, *size).conv
        channels, height, width = conv.output_size(*size)
        blocks = Tensor(batch * height, width, channels, output.itemsize)
        yield Work(stage.name, Kind.DENSE, inputs, blocks, conv.window, itemsize)
        yield Work(stage.name, Kind.VIEW, (blocks,), output)
    else:
        kind, details = _classify(stage.head)
        yield Work(stage.name, kind, inputs, output, weight_itemsize=itemsize, **details)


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
            return kind, {"window": window}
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
