"""Measures a quantized model against the float one, and finds the layers that are to blame."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from axfuse.compiler.calibration.probe import Probe
from axfuse.compiler.calibration.types import statistics
from axfuse.compiler.quantization.layout import buffer_names
from axfuse.compiler.quantization.qdq import stated_bounds
from axfuse.compiler.quantization.ranges import scales_of
from axfuse.compiler.report.comparison import Reference
from axfuse.compiler.report.summary import LayerError, Report
from axfuse.compiler.stages import Stage, all_stages, stages_of
from axfuse.ir.dialects.device.boundary import Dequantize
from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.interpreter import evaluate, run
from axfuse.ir.model import Model
from axfuse.ir.region import flatten
from axfuse.ir.types import Array
from axfuse.passes.partition import DeviceRegion, device_regions
from axfuse.runtime.kernels.dispatch import select_kernel

_RANKED = 4
# Below this many elements in every tensor, NumPy is done before the emulator's code is generated.
_WORTH_COMPILING = 2**17
# After these, two good runs need not agree element by element.
_UNSTEADY = ("TopK", "ArgM", "NonMaxSuppression", "NonZero", "Random", "Bernoulli", "Multinomial")


def assess(lowered: Graph, quantized: Model, samples: Sequence[list[Array]]) -> Report:
    """`lowered` is the graph of stages that `quantized` was laid out from."""
    report = Report(input_ranges=quantized.compilation.get("input_ranges", {}))
    stages, (graph, aliases) = all_stages(lowered), flatten(lowered)
    if not (stages and samples):
        return report
    names = _comparable(lowered, quantized.output_names)
    # The graphs have other values, but the same outputs and device results, in the same order.
    regions = (x for x in lowered.nodes if isinstance(x.operator, DeviceRegion))
    real = (x.output for x in quantized.graph.nodes if isinstance(x.operator, Dequantize))
    twins = dict(zip((y for x in regions for y in x.outputs), real, strict=True))
    twins.update(zip(lowered.outputs, quantized.graph.outputs, strict=True))
    part = quantized.graph.between(quantized.graph.inputs, [twins[x] for x in names])
    names = {aliases.get(x, x): name for x, name in names.items()}
    floats = list(map(Probe(graph, names), samples))
    references = {x: Reference.of(names[x], x, graph, [run[x] for run in floats]) for x in names}

    sizes = (x.type.size for stage in stages for x in (*stage.inputs, stage.output))
    is_large = max(sizes) >= _WORTH_COMPILING
    steps = [select_kernel(x.operator) if is_large else x.operator for x in part.nodes]
    results = zip(*(run(part, steps, inputs) for inputs in samples), strict=True)
    groups = [g for x, y in zip(references.values(), results, strict=True) for g in x.compare(y)]
    rank = partial(_rank, lowered, references, samples[:_RANKED])
    return replace(report, samples=len(samples), groups=groups, rank=rank)


def unvaried(calibrated: Graph, output_names: tuple[str, ...], is_qdq: bool) -> list[str]:
    """The tensors that enter the device, and whose scales rest on one value for each channel."""
    names = buffer_names(calibrated, output_names)
    stated = stated_bounds(flatten(calibrated)[0]) if is_qdq else {}
    entering = dict.fromkeys(x for region in device_regions(calibrated) for x in region.inputs)
    return [names[x] for x in entering if statistics(x).is_constant and x not in stated]


def _comparable(graph: Graph, output_names: Sequence[str]) -> dict[Value, str]:
    """The outputs by name. The device's own stand in for those that cannot be compared."""
    unsteady: set[Value] = set()
    for node in flatten(graph)[0].nodes:
        if node.operator.kind().startswith(_UNSTEADY) or not unsteady.isdisjoint(node.inputs):
            unsteady.update(node.outputs)
    names = dict(zip(graph.outputs, output_names, strict=True))
    kept = {x: name for x, name in names.items() if _is_dense_float(x) and x not in unsteady}
    if len(kept) < len(names):
        *_, last = (node for node in graph.nodes if isinstance(node.operator, DeviceRegion))
        return {x: x.name or "the device's result" for x in last.outputs} | kept
    return kept


def _is_dense_float(value: Value) -> bool:
    held = value.type
    return held.dtype is not None and held.dtype.kind == "f" and held.is_static and held.size > 0


def _rank(
    lowered: Graph, references: Mapping[Value, Reference], samples: Sequence[list[Array]]
) -> list[LayerError]:
    """Adds one stage's error at a time to the float model, and sees what reaches the outputs."""
    graph, layers = flatten(lowered)[0], []
    watched = [x for stage in all_stages(lowered) for x in (*stage.inputs, stage.output)]
    runs = list(map(Probe(lowered, watched), samples))
    for region, stage in ((x, y) for x in device_regions(lowered) for y in stages_of(x)):
        if stage.keeps_codes:
            continue
        rest = Probe(graph.between([*graph.inputs, stage.output], references), references)
        results = [
            rest([*inputs, tensors[stage.output] + _error(region, stage, tensors)])
            for inputs, tensors in zip(samples, runs, strict=True)
        ]
        groups = [g for x in references for g in references[x].compare([y[x] for y in results])]
        worst = min(groups, key=lambda x: (not x.collapsed, x.snr_db))
        nodes = [*stage.graph.nodes, *_readers(region, stage)]
        names = tuple(dict.fromkeys(x.operator.name for x in nodes if x.operator.name))
        kind = nodes[0].operator.kind()
        layers.append(LayerError(stage.name, kind, worst.snr_db, worst.label, names))
    return sorted(layers, key=lambda x: x.snr_db)


def _error(region: Graph, stage: Stage, tensors: Mapping[Value, Array]) -> Array:
    """What `stage` adds to its result. Only a region's inputs count as rounded by a reader."""
    assert stage.program
    codes = {x: scales_of(x).quantize(tensors[x].transpose(0, 2, 3, 1)) for x in stage.graph.inputs}
    floats = (tensors[x] if x in region.inputs else _real(x, codes[x]) for x in codes)
    (actual,) = evaluate(stage.program, *codes.values())
    return np.asarray(_real(stage.output, actual) - stage(*floats))


def _readers(region: Graph, stage: Stage) -> list[Node]:
    """The nodes that compute with the result of `stage`, or move it on their way there."""
    reached = {stage.output}
    nodes: list[Node] = []
    for other in stages_of(region):
        if not reached.isdisjoint(other.inputs):
            nodes += other.graph.nodes
            reached.update([other.output] if other.keeps_codes else [])
    return nodes


def _real(value: Value, codes: Array) -> Array:
    return scales_of(value).dequantize(codes).transpose(0, 3, 1, 2)
