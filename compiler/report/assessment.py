"""Measures a quantized model against the float one, and finds the layers that are to blame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from axfuse.compiler.calibration.probe import Probe
from axfuse.compiler.quantization.lowering import Codes
from axfuse.compiler.quantization.stages import Stage
from axfuse.compiler.report.comparison import Reference
from axfuse.compiler.report.summary import LayerError, Report
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.interpreter import evaluate, run
from axfuse.ir.model import Model
from axfuse.ir.types import Array
from axfuse.runtime.kernels.dispatch import select_kernel

_RANKED = 4
# Below this many elements in every tensor, NumPy is done before the emulator's code is generated.
_WORTH_COMPILING = 2**17
# After these, two good runs need not agree element by element.
_UNSTEADY = ("TopK", "ArgM", "NonMaxSuppression", "NonZero", "Random", "Bernoulli", "Multinomial")


@dataclass(frozen=True, eq=False)
class Lowered:
    """A region, and the device program that took its place."""

    region: Graph
    stages: Sequence[Stage]
    program: Graph
    codes: Mapping[Value, Codes]

    def error(self, stage: Stage, tensors: Mapping[Value, Array]) -> Array:
        """What `stage` adds to its result. Only a region's inputs count as rounded by a reader."""
        inputs, result = tuple(dict.fromkeys(stage.inputs)), self.codes[stage.output]
        codes, floats = {}, []
        for value in inputs:
            held = self.codes[value]
            codes[held.value] = held.quantization.quantize(tensors[value].transpose(0, 2, 3, 1))
            entering = value in self.region.inputs
            floats.append(tensors[value] if entering else _real(held, codes[held.value]))
        (actual,) = evaluate(self.program.between(codes, [result.value]), *codes.values())
        (expected,) = evaluate(self.region.between(inputs, [stage.output]), *floats)
        return _real(result, actual) - expected  # type: ignore[no-any-return]

    def readers(self, stage: Stage) -> list[Node]:
        """The nodes that compute with the result of `stage`, or move it on their way there."""
        reached, nodes = {stage.output}, []
        for other in self.stages:
            if not reached.isdisjoint(other.inputs):
                nodes += _nodes(other)
                reached.update([other.output] if other.keeps_codes else [])
        return nodes


def assess(
    source: Model, quantized: Model, segments: Sequence[Lowered], samples: Sequence[list[Array]]
) -> Report:
    report = Report(input_ranges=quantized.compilation.get("input_ranges", {}))
    if not (segments and samples):
        return report
    graph, names = source.graph, _comparable(source, segments[-1].region)
    floats = list(map(Probe(graph, names), samples))
    references = {x: Reference.of(names[x], x, graph, [run[x] for run in floats]) for x in names}

    twins = dict(zip(graph.outputs, quantized.graph.outputs, strict=True))
    part = quantized.graph.between(quantized.graph.inputs, [twins.get(x, x) for x in names])
    is_large = any(x.type.size >= _WORTH_COMPILING for segment in segments for x in segment.codes)
    steps = [select_kernel(x.operator) if is_large else x.operator for x in part.nodes]
    results = zip(*(run(part, steps, inputs) for inputs in samples), strict=True)
    groups = [g for x, y in zip(references.values(), results, strict=True) for g in x.compare(y)]
    rank = partial(_rank, graph, segments, references, samples[:_RANKED])
    return replace(report, samples=len(samples), groups=groups, rank=rank)


def _comparable(source: Model, last_region: Graph) -> dict[Value, str]:
    """The outputs by name. The device's own stand in for those that cannot be compared."""
    unsteady: set[Value] = set()
    for node in source.graph.nodes:
        if node.operator.kind().startswith(_UNSTEADY) or not unsteady.isdisjoint(node.inputs):
            unsteady.update(node.outputs)
    names = dict(zip(source.graph.outputs, source.output_names, strict=True))
    kept = {x: name for x, name in names.items() if _is_dense_float(x) and x not in unsteady}
    if len(kept) < len(names):
        return {x: x.name or "the device's result" for x in last_region.outputs} | kept
    return kept


def _is_dense_float(value: Value) -> bool:
    held = value.type
    return held.dtype is not None and held.dtype.kind == "f" and held.is_static and held.size > 0


def _rank(
    graph: Graph,
    segments: Sequence[Lowered],
    references: Mapping[Value, Reference],
    samples: Sequence[list[Array]],
) -> list[LayerError]:
    """Adds one stage's error at a time to the float model, and sees what reaches the outputs."""
    runs = list(map(Probe(graph, [x for segment in segments for x in segment.codes]), samples))
    layers = []
    for segment, stage in ((x, stage) for x in segments for stage in x.stages):
        if stage.keeps_codes:
            continue
        rest = Probe(graph.between([*graph.inputs, stage.output], references), references)
        results = [
            rest([*inputs, tensors[stage.output] + segment.error(stage, tensors)])
            for inputs, tensors in zip(samples, runs, strict=True)
        ]
        groups = [g for x in references for g in references[x].compare([y[x] for y in results])]
        worst = min(groups, key=lambda x: (not x.collapsed, x.snr_db))
        nodes = [*_nodes(stage), *segment.readers(stage)]
        names = tuple(dict.fromkeys(x.operator.name for x in nodes if x.operator.name))
        kind = nodes[0].operator.kind()
        layers.append(LayerError(stage.name, kind, worst.snr_db, worst.label, names))
    return sorted(layers, key=lambda x: x.snr_db)


def _nodes(stage: Stage) -> list[Node]:
    return [*([stage.head] if stage.head else []), *stage.tail.nodes]


def _real(held: Codes, codes: Array) -> Array:
    return held.quantization.dequantize(codes).transpose(0, 3, 1, 2)
