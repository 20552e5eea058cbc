"""What a file may ask of the machine that loads it. docs/formats.md states every limit."""

import math
from dataclasses import dataclass
from typing import Any

from axfuse.ir.dialects.device import limits as device
from axfuse.ir.dialects.device.products import Attention, MatMul
from axfuse.ir.errors import FormatError
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.types import TensorType

MIB, GIB = 2**20, 2**30


@dataclass(frozen=True)
class Limit:
    unit: str
    most: int

    def check(self, amount: int, place: str) -> None:
        if amount > self.most:
            raise FormatError(
                f"{place} needs {amount:,} {self.unit}, and the limit is {self.most:,}"
            )


MEMBERS = Limit("members", 10_000)
DIRECTORY = Limit("bytes of ZIP directory", 4 * MIB)
UNPACKED = Limit("unpacked bytes", 4 * GIB)
FREELY_UNPACKED, COMPRESSION_RATIO = 64 * MIB, 100
"""Beyond the first, an archive may unpack to only so many times its own size."""

MANIFEST = Limit("bytes of manifest", 4 * MIB)
PROGRAM = Limit("bytes of program", 32 * MIB)
NESTING = Limit("levels of nesting", 100)
MODELS = Limit("steps that are models", 256)

AXES = Limit("axes", 32)
TENSOR = Limit("bytes for one tensor", GIB)
MEMORY = Limit("bytes of tensors at once", 4 * GIB)
WORK = Limit("operations under windows and in products", 2**42)

LAYERS = Limit("layers", device.MAX_LAYERS)
OPERANDS = Limit("inputs", device.MAX_INPUTS)
FORMULA = Limit("formula registers", device.MAX_REGISTERS)
WINDOW = Limit("pixels of kernel, stride, padding or dilation", device.MAX_WINDOW)
BLOCK = Limit("pixels in a block", device.MAX_BLOCK)

NODES = Limit("ONNX nodes", 200_000)
TRIPS = Limit("trips through a loop", 2**20)
LOADING_WORK = Limit("pooling operations at load", 2**32)


def check_nesting(parsed: Any, place: str) -> None:
    """Parsed TOML or JSON must be shallow, and its integers must fit 64 bits."""
    pending = [(parsed, 1)]
    while pending:
        value, depth = pending.pop()
        if isinstance(value, dict | list):
            NESTING.check(depth, place)
            entries = value.values() if isinstance(value, dict) else value
            pending += [(entry, depth + 1) for entry in entries]
        elif isinstance(value, int) and value.bit_length() > 64:
            raise FormatError(f"{place} holds an integer of more than 64 bits")


def check_tensor(type: TensorType, place: str) -> int:
    """Returns its bytes. A size that is unknown or zero counts as one."""
    shape = type.shape or ()
    AXES.check(len(shape), place)
    if any(size is not None and size < 0 for size in shape):
        raise FormatError(f"{place} has the impossible shape {shape}")
    size = math.prod(size or 1 for size in shape) * getattr(type.dtype, "itemsize", 1)
    TENSOR.check(size, f"{place}, {type},")
    return size


def check_graph(graph: Graph, place: str) -> None:
    """Each tensor must fit, and so must all that are alive at one time, and the work on them."""
    sizes: dict[Value, int] = {x: check_tensor(x.type, f"{place}: an input") for x in graph.inputs}
    alive = sum(sizes.values())
    for node, dying in zip(graph.nodes, graph.last_uses, strict=True):
        for value in node.outputs:
            sizes[value] = check_tensor(value.type, f"{place}: the result of {node.label}")
            alive += sizes[value]
        MEMORY.check(alive, place)
        alive -= sum(sizes[value] for value in dying)
    MEMORY.check(sum(sizes[value] for value in graph.outputs), place)
    WORK.check(sum(map(_work, graph.nodes)), place)


def _work(node: Node) -> int:
    """The multiplications or comparisons of a convolution, a pool or a product of activations."""
    if isinstance(node.operator, MatMul | Attention):
        return node.operator.macs([x.type for x in node.inputs], node.output.type)
    if (window := getattr(node.operator, "window", None)) is None:
        return 0
    weight = getattr(node.operator, "weight", None)
    return node.output.type.size * math.prod(window.kernel if weight is None else weight.shape[1:])
