"""Runs the passes from a placed model to a quantized one, and keeps the best attempt."""

from collections.abc import Iterable
from dataclasses import replace

from axfuse.compiler import pipeline
from axfuse.compiler.calibration.reservoir import Effort, SampleReservoir
from axfuse.compiler.calibration.samples import Sample
from axfuse.compiler.placement import Placement
from axfuse.compiler.report.assessment import assess, unvaried
from axfuse.compiler.report.summary import Report
from axfuse.ir.errors import CompileError
from axfuse.ir.model import Model


def quantize_model(
    placement: Placement, samples: Iterable[Sample] | None, effort: Effort
) -> tuple[Model, Report]:
    source, is_qdq, reservoir = placement.model, placement.prequantized, SampleReservoir(effort)
    if samples is None and not is_qdq:
        raise CompileError(
            "calibration needs a folder or an iterable of samples; "
            "None works only for a model that carries QDQ scales"
        )
    calibrated = placement.runner.run(
        placement.partition.graph, pipeline.calibration(samples, reservoir)
    )

    def attempt(clipping_depth: float | None) -> tuple[Model, Report]:
        lowered = placement.runner.run(calibrated, pipeline.quantization(clipping_depth, is_qdq))
        graph = placement.runner.run(
            lowered, pipeline.layout(placement.target, source.output_names)
        )
        model = replace(source, graph=graph, compilation=reservoir.summary)
        return model, assess(lowered, model, reservoir.holdout)

    if samples is None:
        return attempt(None)
    attempts = map(attempt, effort.clipping_depths)
    model, report = max(attempts, key=lambda found: sum(x.snr_db for x in found[1].groups))
    return model, replace(report, unvaried=unvaried(calibrated, source.output_names, is_qdq))
