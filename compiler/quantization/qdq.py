"""The scales of a QDQ model, whose rounding has become clips. See frontend/qdq.py."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from axfuse.compiler.frontend.qdq import Bounds
from axfuse.compiler.quantization.ranges import Range, with_scales
from axfuse.compiler.stages import rounded, stages_of
from axfuse.ir.dialects.tensor import pointwise as pw
from axfuse.ir.dialects.tensor.spatial import Pad
from axfuse.ir.errors import CompileError
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.region import flatten, map_regions
from axfuse.ir.traits import Trait
from axfuse.passes.partition import DeviceRegion

_LARGEST = float(np.finfo(np.float32).max)


def adopt_scales(graph: Graph, is_calibrated: bool) -> Graph:
    """The model's own scales win over calibrated ones. With no data, they must be enough."""
    flat, aliases = flatten(graph)
    bounds = stated_bounds(flat) if is_calibrated else _derived_bounds(flat)

    def adopted(region: Graph) -> Graph:
        scales = {
            x: Range(*(np.full(x.type.dims[1], end) for end in ends)).quantization()
            for x in rounded(region)
            if (ends := bounds.get(aliases.get(x, x)))
        }
        return _require_scales(with_scales(region, scales))

    return map_regions(graph, DeviceRegion, adopted)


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
        elif node.has(Trait.SELECTS) and all(x in given for x in node.inputs):
            given[node.output] = _union([given[x] for x in node.inputs])
    for value, readers in reversed([*graph.readers.items()]):
        passed_on = all(_passes_on(x) and x.output in wanted for x in readers)
        if readers and passed_on and value not in outputs:
            wanted[value] = _union([wanted[x.output] for x in readers])
    return wanted | given


def _derived_bounds(graph: Graph) -> dict[Value, Bounds]:
    """The stated bounds, and those that follow from them whatever the model's input."""
    bounds = stated_bounds(graph)
    for node in graph.nodes:
        if node.outputs[0] not in bounds and (found := _follow(node, bounds)):
            bounds[node.output] = found
    return bounds


def _require_scales(region: Graph) -> Graph:
    for value in rounded(region):
        if not value.type.quantization:
            stage = next(x for x in stages_of(region) if value is x.output or value in x.inputs)
            raise CompileError(
                f"the model has no scale for the {'result' if value is stage.output else 'input'} "
                f"of {stage.name!r}; give calibration data, or name that node in keep_on_host"
            )
    return region


def _clip_ending_in(node: Node, graph: Graph) -> Bounds | None:
    before = graph.producers.get(node.inputs[0]) if node.inputs else None
    match before and before.operator, node.operator:
        case pw.Max(constant=np.ndarray() as low), pw.Min(constant=np.ndarray() as high):
            ends = float(low.min()), float(high.max())
            return ends if ends[0] < ends[1] and np.isfinite(ends).all() else None
    return None


def _passes_on(node: Node) -> bool:
    """Whether clipping its input does the same as clipping its result."""
    return node.has(Trait.SELECTS) or isinstance(node.operator, pw.Max | pw.Relu)


def _follow(node: Node, bounds: Mapping[Value, Bounds]) -> Bounds | None:
    operator = node.operator
    inputs = [bounds.get(x, (-_LARGEST, _LARGEST)) for x in node.inputs]
    if node.has(Trait.SELECTS | Trait.AVERAGES):
        found = _union(inputs)
    elif isinstance(operator, Pad):
        found = _union([*inputs, (operator.value, operator.value)])
    elif node.has(Trait.MONOTONIC) and node.output.type.dtype == np.float32:
        # The extremes lie at the inputs' ends, or at 0.
        corners = product(*((low, 0, high) for low, high in inputs))
        with np.errstate(all="ignore"):
            results = np.array([operator(*np.array(x, np.float32)[:, None]) for x in corners])
        found = _union([(float(results.min()), float(results.max()))])
    elif isinstance(operator, pw.Pointwise) and operator.bounds == pw.GATED:
        found = operator.bounds[0], max(inputs[0][1], 0)
    else:
        return None
    # Scaling an unknown range down doesn't make it known.
    saturates = isinstance(operator, pw.Pointwise) and np.isfinite(operator.bounds).all()
    is_known = saturates or all(x in bounds for x in node.inputs)
    return found if is_known and np.isfinite(found).all() else None


def _union(bounds: Sequence[Bounds]) -> Bounds:
    """With 0, which every grid holds."""
    return min(0, *(low for low, _ in bounds)), max(0, *(high for _, high in bounds))
