"""Calibrates a partitioned model, and replaces each float region by a device segment."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from axfuse.compiler.calibration.collect import calibrate, conduct
from axfuse.compiler.calibration.logits import find_logits
from axfuse.compiler.calibration.reservoir import Selection
from axfuse.compiler.calibration.samples import Sample
from axfuse.compiler.calibration.statistics import Statistics
from axfuse.compiler.placement import Placement
from axfuse.compiler.quantization import qdq as carried
from axfuse.compiler.quantization.layout import input_info, output_info
from axfuse.compiler.quantization.lowering import lower
from axfuse.compiler.quantization.scales import choose_scales, early_maps
from axfuse.compiler.quantization.stages import Stage, find_stages
from axfuse.compiler.quantization.survey import Survey
from axfuse.compiler.report.assessment import Lowered, assess
from axfuse.compiler.report.summary import Report
from axfuse.ir.dialects.device.boundary import Depad, Dequantize, DeviceSegment, Pad, Quantize
from axfuse.ir.errors import CompileError
from axfuse.ir.graph import Builder, Graph, Node, Value
from axfuse.ir.model import Model
from axfuse.ir.types import Quantization
from axfuse.ir.verifier import verify


def quantize_model(
    placement: Placement, samples: Iterable[Sample], selection: Selection
) -> tuple[Model, Report]:
    source, regions = placement.model, placement.regions
    stages = {node: find_stages(region) for node, region in regions.items()}
    every_stage = [stage for found in stages.values() for stage in found]
    entering = dict.fromkeys(x for region in regions.values() for x in region.inputs)
    calibrated = calibrate(
        source.graph,
        entering=entering,
        inner=(x for stage in every_stage for x in (*stage.tail.inputs, stage.output)),
        samples=samples,
        selection=selection,
    )
    survey = Survey.of(every_stage, calibrated.statistics, selection.effort.block_size)
    teachers, judges = selection.split()
    conduct(survey, source.graph, teachers)
    logits, statistics = find_logits(source.graph), calibrated.statistics
    stated = carried.stated_bounds(source.graph) if placement.prequantized else {}
    facts = {"input_ranges": calibrated.input_ranges, "calibration_samples": calibrated.samples}

    def attempt(clipping_depth: float) -> tuple[Model, Report]:
        early = early_maps(every_stage, statistics, clipping_depth)
        scales = {
            node: choose_scales(region, stages[node], statistics, logits, survey, early)
            | carried.carried_scales(region, stages[node], stated)
            for node, region in regions.items()
        }
        rounding = None if placement.prequantized else survey
        graph, lowered = _assemble(placement, stages, scales, statistics, rounding)
        model = replace(source, graph=graph, compilation=facts)
        return model, assess(source, model, lowered, judges)

    attempts = map(attempt, selection.effort.clipping_depths)
    model, report = max(attempts, key=lambda found: sum(x.snr_db for x in found[1].groups))
    names = _buffer_names(source, regions.values())
    unvaried = [names[x] for x in entering if statistics[x].is_constant and x not in stated]
    return model, replace(report, unvaried=unvaried)


def adopt_scales(placement: Placement) -> Model:
    """Quantizes a QDQ model with no data."""
    if not placement.prequantized:
        raise CompileError(
            "calibration needs a folder or an iterable of samples; "
            "None works only for a model that carries QDQ scales"
        )
    bounds = carried.derived_bounds(placement.model.graph)
    stages, scales = {}, {}
    for node, region in placement.regions.items():
        stages[node] = find_stages(region)
        scales[node] = carried.carried_scales(region, stages[node], bounds)
        carried.require_scales(region, stages[node], scales[node])
    graph, _ = _assemble(placement, stages, scales, {}, None)
    return replace(placement.model, graph=graph, compilation={"calibration_samples": 0})


def _assemble(
    placement: Placement,
    stages: Mapping[Node, Sequence[Stage]],
    chosen: Mapping[Node, dict[Value, Quantization]],
    statistics: Mapping[Value, Statistics],
    survey: Survey | None,
) -> tuple[Graph, list[Lowered]]:
    regions = placement.regions
    names = _buffer_names(placement.model, regions.values())
    builder = Builder()
    lowered = []
    returned: dict[Value, Quantization] = {}
    for node in placement.partition.graph.nodes:
        if region := regions.get(node):
            # What comes straight from an earlier segment keeps its codes, and isn't rounded twice.
            scales = chosen[node] | {x: returned[x] for x in region.inputs if x in returned}
            program, codes = lower(region, stages[node], scales, statistics, survey)
            lowered.append(Lowered(region, stages[node], program, codes))
            scales = {value: x.quantization for value, x in codes.items()}
            returned.update((x, scales[x]) for x in region.outputs)
            inputs = _describe(region.inputs, program.inputs, names, scales)
            outputs = _describe(region.outputs, program.outputs, names, scales)
            segment = DeviceSegment(
                program,
                tuple(input_info(*x, program, placement.target) for x in inputs),
                tuple(output_info(*x, placement.target) for x in outputs),
            )
            _replace_region(builder, node, segment)
        else:
            builder.nodes.append(node)

    graph = replace(placement.partition.graph, nodes=tuple(builder.nodes))
    verify(graph)
    return graph, lowered


def _describe(
    floats: Sequence[Value],
    codes: Sequence[Value],
    names: Mapping[Value, str],
    scales: Mapping[Value, Quantization],
) -> list[tuple[str, Value, Quantization]]:
    return [(names[x], held, scales[x]) for x, held in zip(floats, codes, strict=True)]


def _replace_region(builder: Builder, region: Node, segment: DeviceSegment) -> None:
    buffers = [
        builder.add(Pad(info), builder.add(Quantize(info), value))
        for value, info in zip(region.inputs, segment.inputs, strict=True)
    ]
    results = builder.node(segment, *buffers).outputs
    for buffer, info, value in zip(results, segment.outputs, region.outputs, strict=True):
        codes = builder.add(Depad(info), buffer)
        builder.nodes.append(Node(Dequantize(info), (codes,), (value,)))


def _buffer_names(model: Model, regions: Iterable[Graph]) -> dict[Value, str]:
    """A distinct name for each tensor that crosses, the source model's own where it has one."""
    outputs = dict(zip(model.graph.outputs, model.output_names, strict=True))
    crossing = dict.fromkeys(x for region in regions for x in (*region.inputs, *region.outputs))
    named: dict[str, Value] = {}
    for value in crossing:
        source = model.graph.producers.get(value)
        name = outputs.get(value) or value.name or (source and source.operator.name) or "tensor"
        while name in named:
            name += f"_{len(named)}"
        named[name] = value
    return {value: name for name, value in named.items()}
