"""Measures a quantized model against the float one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from axfuse.compiler.calibration.probe import Probe
from axfuse.compiler.calibration.types import statistics
from axfuse.compiler.quantization.layout import buffer_names
from axfuse.compiler.quantization.qdq import stated_bounds
from axfuse.compiler.quantization.scales import masks
from axfuse.compiler.report.comparison import EXACT_DB, ChannelGroup, Reference
from axfuse.ir.dialects.device.boundary import Dequantize, DeviceSegment
from axfuse.ir.dialects.onnx.opaque import opaque_op_type
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.interpreter import run
from axfuse.ir.model import Model
from axfuse.ir.region import flatten
from axfuse.ir.types import Array
from axfuse.passes.partition import device_regions
from axfuse.passes.partition.order import downstream
from axfuse.runtime.kernels.dispatch import select_kernel

# Below this many elements in every tensor, NumPy is done before the emulator's code is generated.
_WORTH_COMPILING = 2**17
# After these, two good runs need not agree element by element.
_UNSTEADY = ("TopK", "ArgM", "NonMaxSuppression", "NonZero", "Random", "Bernoulli", "Multinomial")


@dataclass(frozen=True)
class Assessment:
    groups: Sequence[ChannelGroup] = ()
    overall_db: float = EXACT_DB
    """The signal to noise of the worst output, each taken as a whole."""
    assured_db: float = EXACT_DB
    """The same, less what the samples leave in doubt."""

    @property
    def worst_db(self) -> float:
        return min((x.snr_db for x in self.groups), default=EXACT_DB)


class Judge:
    """Holds what the float model gives for some samples."""

    def __init__(
        self, regions: Graph, output_names: Sequence[str], samples: Sequence[list[Array]]
    ) -> None:
        graph, parts = flatten(regions)[0], device_regions(regions)
        results = [y for part in parts for y in part.outputs]
        names = _judged(graph, output_names, results) if parts and samples else {}
        floats = list(Probe(graph, names).each(samples)) if names else []
        self.references = {
            x: Reference.of(name, x, graph, [run[x] for run in floats]) for x, name in names.items()
        }
        self.samples = samples
        # What is judged may lie inside a host segment, so the host's part is run from here.
        self.tail = Probe(graph.between([*graph.inputs, *results], names), names)

    def __call__(self, quantized: Model) -> Assessment:
        if not self.references:
            return Assessment()
        graph = quantized.graph
        results = [x.output for x in graph.nodes if isinstance(x.operator, Dequantize)]
        part = graph.between(graph.inputs, results)
        steps = kernels(part)
        runs = [self.tail([*inputs, *run(part, steps, inputs)]) for inputs in self.samples]
        pairs = [(reference, [y[x] for y in runs]) for x, reference in self.references.items()]
        groups = [group for reference, found in pairs for group in reference.compare(found)]
        figures = [(x.overall_db(found), x.doubt_db(found)) for x, found in pairs]
        return Assessment(groups, min(x for x, _ in figures), min(x - y for x, y in figures))


def kernels(graph: Graph) -> list[Callable[..., Any]]:
    """The quickest way to run a quantized graph a few times."""
    programs = (x.operator.program for x in graph.nodes if isinstance(x.operator, DeviceSegment))
    is_large = any(x.type.size >= _WORTH_COMPILING for part in programs for x in part.readers)
    return [select_kernel(x.operator) if is_large else x.operator for x in graph.nodes]


def unvaried(calibrated: Graph, output_names: tuple[str, ...], is_qdq: bool) -> list[str]:
    """The tensors that enter the device, and whose scales rest on one value for each channel."""
    names, regions = buffer_names(calibrated, output_names), device_regions(calibrated)
    known = {x for region in regions for x in masks(region)}
    known.update(stated_bounds(flatten(calibrated)[0]) if is_qdq else ())
    entering = dict.fromkeys(x for region in regions for x in region.inputs)
    return [names[x] for x in entering if statistics(x).is_constant and x not in known]


def _judged(graph: Graph, names: Sequence[str], results: Sequence[Value]) -> dict[Value, str]:
    """The outputs by name. For one that a selection orders, what the selection reads stands in."""
    unsteady = downstream(graph, [node for node in graph.nodes if _selects(node)])
    rounded = downstream(graph, [graph.producers[x] for x in results])

    def is_comparable(x: Value) -> bool:
        return _is_dense_float(x) and graph.producers.get(x) not in unsteady

    judged = {x: name for x, name in zip(graph.outputs, names, strict=True) if is_comparable(x)}
    wanted = {x for x in graph.outputs if x not in judged}
    for node in reversed(graph.nodes):
        for x in () if wanted.isdisjoint(node.outputs) else node.inputs:
            if not is_comparable(x):
                wanted.add(x)
            elif graph.producers.get(x) in rounded:
                judged.setdefault(x, x.name or f"the input of {node.label}")
    return judged


def _selects(node: Node) -> bool:
    # Comparing a map with its own maxima for equality is how heat maps suppress neighbours.
    kind = opaque_op_type(node) or ""
    is_tie = kind == "Equal" and all(map(_is_dense_float, node.inputs))
    return is_tie or kind.startswith(_UNSTEADY)


def _is_dense_float(value: Value) -> bool:
    held = value.type
    return held.dtype is not None and held.dtype.kind == "f" and held.is_static and held.size > 0
