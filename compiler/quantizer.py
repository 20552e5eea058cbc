"""Runs the passes from a placed model to a quantized one, as often as its accuracy needs."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from axfuse.compiler import pipeline
from axfuse.compiler.calibration.reservoir import EFFORTS, SampleReservoir
from axfuse.compiler.calibration.samples import Sample
from axfuse.compiler.calibration.types import statistics
from axfuse.compiler.placement import Placement
from axfuse.compiler.precision import choice
from axfuse.compiler.precision.search import Attempt, search
from axfuse.compiler.precision.sensitivity import Evidence, blame
from axfuse.compiler.precision.widening import Candidate
from axfuse.compiler.quantization.rounding import Rounded
from axfuse.compiler.report.assessment import Judge, kernels, unvaried
from axfuse.compiler.report.ranking import rank
from axfuse.compiler.report.summary import Report
from axfuse.compiler.stages import all_stages
from axfuse.ir.dialects.tensor.pointwise import LARGEST_REAL
from axfuse.ir.errors import CompileError
from axfuse.ir.graph import Graph
from axfuse.ir.interpreter import run
from axfuse.ir.model import Model

_BLAME_SAMPLES = 4
_TOO_LARGE = "its values are too large for a range of integers to hold"
_TOO_NOISY = "min_snr_db is not reached with it on the device"


def quantize_model(
    placement: Placement, samples: Iterable[Sample] | None
) -> tuple[Placement, Model, Report]:
    """Nodes may move to the host on the way, so the placement comes back too."""
    config = placement.config
    if samples is None and not placement.prequantized:
        raise CompileError(
            "calibration needs a folder or an iterable of samples; "
            "None works only for a model that carries QDQ scales"
        )
    goal = config.min_snr_db
    reservoir = SampleReservoir(EFFORTS[config.effort], holds_out=goal is not None)
    passes, count = pipeline.observation(samples, reservoir), 1
    while True:
        observed = placement.runner.run(placement.partition.graph, passes)
        evicted = {} if samples is None else _too_large(observed)
        if not evicted.keys() - placement.evicted.keys():
            model, report = _Quantizer(placement, observed, reservoir).best()
            if goal is None or all(x.snr_db >= goal for x in report.groups):
                break
            names = [name for x in report.layers[:count] for name in x.keep_on_host]
            evicted, count = dict.fromkeys(names, _TOO_NOISY), 2 * count
            if not evicted.keys() - placement.evicted.keys():
                break
        placement = placement.without(evicted)
        kept = (Sample("a calibration sample", x) for x in reservoir.samples)
        passes = pipeline.observation(kept, SampleReservoir(reservoir.effort))
    _try_out(model, reservoir)
    return placement, model, report


def _too_large(observed: Graph) -> dict[str, str]:
    """The nodes that would put a huge number through a scale."""
    names = (
        name
        for stage in all_stages(observed)
        if any(
            statistics(x).peak > LARGEST_REAL
            for x in (*stage.tail.inputs, *stage.inputs, stage.output)
        )
        for name in stage.names
    )
    return dict.fromkeys(names, _TOO_LARGE)


def _try_out(model: Model, reservoir: SampleReservoir) -> None:
    for inputs in reservoir.samples[:1]:
        try:
            run(model.graph, kernels(model.graph), inputs)
        except Exception as error:  # onnxruntime's errors share no narrower base class.
            raise CompileError(
                f"the model fails on a calibration sample: {error}; "
                "check that onnxruntime runs the source model on it"
            ) from error


class _Quantizer:
    """For one placement."""

    def __init__(self, placement: Placement, observed: Graph, reservoir: SampleReservoir) -> None:
        self.placement, self.reservoir, self.config = placement, reservoir, placement.config
        self.is_calibrated = bool(reservoir.samples)
        may_center = not placement.prequantized and self.config.precision != "int16"
        passes = pipeline.calibration(reservoir, may_center) if self.is_calibrated else []
        self.graph = placement.runner.run(observed, passes)
        compared = reservoir.compared(sum(node.macs for node in placement.model.graph.nodes))
        self.judge = Judge(self.graph, placement.model.output_names, compared)
        self.earlier: Rounded = {}

    def best(self) -> tuple[Model, Report]:
        config, placement = self.config, self.placement
        wide, free = choice.choices(placement, self.graph)
        found = self._attempt(wide)
        effort = self.reservoir.effort
        least, goal = (effort.wide_db,) * 2 if wide else (effort.int8_db, effort.rescued_db)
        least, goal = config.min_snr_db or least, config.min_snr_db or goal
        if free and found.snr_db < least:
            found = search(found, self._attempt, blame(self._evidence(found)), free, goal)
        self.earlier.clear()
        groups, names = found.assessment.groups, placement.model.output_names
        monotonous = (
            unvaried(self.graph, names, placement.prequantized) if self.is_calibrated else []
        )
        return found.model, Report(
            samples=len(self.judge.samples) if groups else 0,
            input_ranges=self.reservoir.input_ranges,
            groups=groups,
            rank=partial(rank, self._evidence(found), groups) if groups else list,
            unvaried=monotonous,
            segments=placement.segments,
            device_mac_share=placement.device_mac_share,
            int16_mac_share=choice.int16_mac_share(found.lowered),
            widenings=found.widenings,
            overall_db=found.assessment.overall_db,
            min_snr_db=config.min_snr_db,
        )

    def _attempt(self, wide: frozenset[Candidate]) -> Attempt:
        placement, source = self.placement, self.placement.model
        passes = pipeline.quantization(
            self.config, wide, self.earlier, self.is_calibrated, placement.prequantized
        )
        lowered = placement.runner.run(self.graph, passes)
        graph = placement.runner.run(
            lowered, pipeline.layout(placement.target, source.output_names)
        )
        model = replace(
            source, graph=graph, compilation={**source.compilation, **self.reservoir.summary}
        )
        found = self.judge(model)
        snr_db = found.assured_db if self.config.min_snr_db is None else found.worst_db
        return Attempt(wide, lowered, model, found, snr_db)

    def _evidence(self, attempt: Attempt) -> Evidence:
        samples = self.judge.samples[:_BLAME_SAMPLES]
        return Evidence(self.graph, attempt.lowered, self.judge.references, samples)
