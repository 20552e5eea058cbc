"""The compile passes, in order. Each takes a graph and gives one, and is verified.

A value's type grows along the way: first a shape, then calibrated statistics, then a quantization.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

from axfuse.compiler.calibration.collect import collect_distributions, collect_ranges
from axfuse.compiler.calibration.logits import mark_logits
from axfuse.compiler.calibration.reservoir import SampleReservoir
from axfuse.compiler.calibration.samples import Sample
from axfuse.compiler.calibration.types import forget_statistics
from axfuse.compiler.config import CompilerConfig
from axfuse.compiler.frontend.blockers import require_runnable, require_static
from axfuse.compiler.frontend.qdq import rounding_as_clips
from axfuse.compiler.precision.widening import Candidate, widen
from axfuse.compiler.quantization.centering import center_outputs
from axfuse.compiler.quantization.layout import lay_out
from axfuse.compiler.quantization.lowering import lower
from axfuse.compiler.quantization.propagation import propagate_scales
from axfuse.compiler.quantization.qdq import adopt_scales
from axfuse.compiler.quantization.rounding import Rounded, round_weights
from axfuse.compiler.quantization.scales import choose_scales
from axfuse.compiler.stages import form_stages
from axfuse.passes.expansion import lower_own_operators
from axfuse.passes.legalize import legalize
from axfuse.passes.manager import Group, Pass
from axfuse.passes.partition import partition
from axfuse.passes.rewrite import Event
from axfuse.passes.simplify import simplify
from axfuse.passes.target import Target


def legalization(
    config: CompilerConfig, target: Target, is_qdq: bool, log: Sequence[Event]
) -> list[Pass]:
    """From the imported graph to the operators that the device has."""
    own = target.legalizations
    return [
        # First, so that the clips carry the model's scales through every rewrite.
        *([rounding_as_clips] if is_qdq else []),
        simplify,
        # Users' passes see the simplified model, before it is bent to the device's operators.
        *config.passes,
        *([partial(lower_own_operators, log=log)] if config.passes else []),
        legalize(target.any_layout) if own is None else Group("legalize", own),
    ]


def placement(config: CompilerConfig, target: Target, evicted: Mapping[str, str]) -> list[Pass]:
    """To host and device regions, where `check` stops. Calibration may evict more nodes."""
    return [
        partial(partition, target=target, keep_on_host=config.keep_on_host, evicted=evicted),
        # Both fail now, and not after a long calibration.
        require_static,
        require_runnable,
    ]


def observation(samples: Iterable[Sample] | None, reservoir: SampleReservoir) -> list[Pass]:
    """Finds the tensors that will be rounded, and their ranges. Only a QDQ model needs no data."""
    if samples is None:
        return [form_stages]
    return [form_stages, partial(collect_ranges, samples=samples, reservoir=reservoir)]


def calibration(reservoir: SampleReservoir, may_center: bool) -> list[Pass]:
    """A closer look, at the samples that were kept."""
    return [
        *([center_outputs] if may_center else []),
        partial(collect_distributions, reservoir=reservoir),
        mark_logits,
    ]


def quantization(
    config: CompilerConfig,
    wide: Collection[Candidate],
    earlier: Rounded,
    is_calibrated: bool,
    is_qdq: bool,
) -> list[Pass]:
    """From calibrated types to device layers. A search runs them for each choice of `wide`."""
    return [
        *([partial(widen, chosen=wide)] if wide else []),
        *([choose_scales] if is_calibrated else []),
        *([partial(adopt_scales, is_calibrated=is_calibrated)] if is_qdq else []),
        propagate_scales,
        partial(
            round_weights,
            earlier=earlier,
            are_integers=is_qdq,
            is_thrifty=not config.widening_setting,
        ),
        lower,
    ]


def layout(target: Target, output_names: tuple[str, ...]) -> list[Pass]:
    """From stages to the segments and transfers that a file holds."""
    return [forget_statistics, partial(lay_out, target=target, output_names=output_names)]
