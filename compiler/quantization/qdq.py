"""The scales of a QDQ model, whose rounding has become clips. See compiler/prequantized.py."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from axfuse.compiler.frontend.qdq import Bounds, only_selects
from axfuse.compiler.quantization.scales import Range
from axfuse.compiler.quantization.stages import Stage, rounded
from axfuse.ir.dialects.tensor import pointwise as pw
from axfuse.ir.dialects.tensor.spatial import AveragePool, Pad, Resize
from axfuse.ir.errors import CompileError
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.types import Quantization

# Monotonic in each input on either side of 0, so the extremes lie at the inputs' ends or at 0.
_MONOTONIC = (
    *(pw.Add, pw.Sub, pw.Mul, pw.Min, pw.Max, pw.PRelu, pw.Neg, pw.Abs, pw.Relu, pw.LeakyRelu),
    *(pw.Elu, pw.Sigmoid, pw.HardSigmoid, pw.Tanh, pw.Softplus, pw.Erf),
)
# Each of these is at most its input when that is positive, and dips no lower than -0.375.
_GATED, _DEEPEST_DIP = (pw.HardSwish, pw.Mish, pw.Gelu), -0.375
_LARGEST = float(np.finfo(np.float32).max)


def stated_bounds(graph: Graph) -> dict[Value, Bounds]:
    """The grids of the tensors that a clip gives, or that nothing but a clip reads."""
    wanted: dict[Value, Bounds] = {}
    given: dict[Value, Bounds] = {}
    outputs = set(graph.outputs)
    for node in graph.nodes:
        if (grid := _clip_ending_in(node, graph)) is not None:
            given[node.output] = grid
            if len(graph.readers[node.inputs[0]]) == 1 and node.inputs[0] not in outputs:
                wanted[node.inputs[0]] = grid
        elif only_selects(node) and all(x in given for x in node.inputs):
            given[node.output] = _union([given[x] for x in node.inputs])
    for value, readers in reversed([*graph.readers.items()]):
        passed_on = all(_passes_on(x) and x.output in wanted for x in readers)
        if readers and passed_on and value not in outputs:
            wanted[value] = _union([wanted[x.output] for x in readers])
    return wanted | given


def derived_bounds(graph: Graph) -> dict[Value, Bounds]:
    """The stated bounds, and those that follow from them whatever the model's input."""
    bounds = stated_bounds(graph)
    for node in graph.nodes:
        if node.outputs[0] not in bounds and (found := _follow(node, bounds)):
            bounds[node.output] = found
    return bounds


def carried_scales(
    region: Graph, stages: Sequence[Stage], bounds: Mapping[Value, Bounds]
) -> dict[Value, Quantization]:
    """The quantization of each rounded tensor that has bounds."""
    return {
        x: Range(*(np.full(x.type.dims[1], end) for end in bounds[x])).quantization()
        for x in rounded(region, stages)
        if x in bounds
    }


def require_scales(
    region: Graph, stages: Sequence[Stage], scales: Mapping[Value, Quantization]
) -> None:
    for value in rounded(region, stages):
        if value not in scales:
            stage = next(x for x in stages if value is x.output or value in x.inputs)
            raise CompileError(
                f"the model has no scale for the {'result' if value is stage.output else 'input'} "
                f"of {stage.name!r}; give calibration data, or name that node in keep_on_host"
            )


def _clip_ending_in(node: Node, graph: Graph) -> Bounds | None:
    before = graph.producers.get(node.inputs[0]) if node.inputs else None
    match before and before.operator, node.operator:
        case pw.Max(constant=np.ndarray() as low), pw.Min(constant=np.ndarray() as high):
            ends = float(low.min()), float(high.max())
            return ends if ends[0] < ends[1] and np.isfinite(ends).all() else None
    return None


def _passes_on(node: Node) -> bool:
    """Whether clipping its input does the same as clipping its result."""
    return only_selects(node) or isinstance(node.operator, pw.Max | pw.Relu)


def _follow(node: Node, bounds: Mapping[Value, Bounds]) -> Bounds | None:
    operator = node.operator
    inputs = [bounds.get(x, (-_LARGEST, _LARGEST)) for x in node.inputs]
    if only_selects(node) or isinstance(operator, AveragePool | Resize):
        found = _union(inputs)
    elif isinstance(operator, Pad):
        found = _union([*inputs, (operator.value, operator.value)])
    elif isinstance(operator, _GATED):
        found = _DEEPEST_DIP, max(inputs[0][1], 0)
    elif isinstance(operator, _MONOTONIC) and node.output.type.dtype == np.float32:
        corners = product(*((low, 0, high) for low, high in inputs))
        with np.errstate(all="ignore"):
            results = np.array([operator(*np.array(x, np.float32)[:, None]) for x in corners])
        found = _union([(float(results.min()), float(results.max()))])
    else:
        return None
    # Scaling an unknown range down doesn't make it known.
    saturates = isinstance(operator, pw.Sigmoid | pw.HardSigmoid | pw.Tanh | pw.Erf)
    is_known = saturates or all(x in bounds for x in node.inputs)
    return found if is_known and np.isfinite(found).all() else None


def _union(bounds: Sequence[Bounds]) -> Bounds:
    """With 0, which every grid holds."""
    return min(0, *(low for low, _ in bounds)), max(0, *(high for _, high in bounds))
