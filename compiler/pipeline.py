"""The compile passes, in order. Each takes a graph and gives one, and is verified.

A value's type grows along the way: first a shape, then calibrated statistics, then a quantization.
"""

from collections.abc import Iterable, Sequence
from functools import partial

from axfuse.compiler.calibration.collect import collect_distributions, collect_ranges
from axfuse.compiler.calibration.logits import mark_logits
from axfuse.compiler.calibration.reservoir import SampleReservoir
from axfuse.compiler.calibration.samples import Sample
from axfuse.compiler.calibration.types import forget_statistics
from axfuse.compiler.config import CompilerConfig
from axfuse.compiler.frontend.blockers import require_runnable, require_static
from axfuse.compiler.frontend.qdq import rounding_as_clips
from axfuse.compiler.quantization.layout import lay_out
from axfuse.compiler.quantization.lowering import lower
from axfuse.compiler.quantization.propagation import propagate_scales
from axfuse.compiler.quantization.qdq import adopt_scales
from axfuse.compiler.quantization.scales import choose_scales
from axfuse.compiler.stages import form_stages
from axfuse.passes.expansion import lower_own_operators
from axfuse.passes.legalize import legalize
from axfuse.passes.manager import Pass
from axfuse.passes.partition import partition
from axfuse.passes.rewrite import Event
from axfuse.passes.simplify import simplify
from axfuse.passes.target import Target


def placement(
    config: CompilerConfig, target: Target, is_qdq: bool, log: Sequence[Event]
) -> list[Pass]:
    """From the imported graph to host and device regions. This is all that `check` runs."""
    return [
        # First, so that the clips carry the model's scales through every rewrite.
        *([rounding_as_clips] if is_qdq else []),
        simplify,
        # Users' passes see the simplified model, before it is bent to the device's operators.
        *config.passes,
        *([partial(lower_own_operators, log=log)] if config.passes else []),
        legalize,
        partial(partition, target=target, keep_on_host=config.keep_on_host),
        # Both fail now, and not after a long calibration.
        require_static,
        require_runnable,
    ]


def calibration(samples: Iterable[Sample] | None, reservoir: SampleReservoir) -> list[Pass]:
    """Finds the tensors that will be rounded, and observes them. Only a QDQ model needs no data."""
    if samples is None:
        return [form_stages]
    return [
        form_stages,
        partial(collect_ranges, samples=samples, reservoir=reservoir),
        partial(collect_distributions, reservoir=reservoir),
        mark_logits,
    ]


def quantization(depth: float | None, is_qdq: bool) -> list[Pass]:
    """From calibrated types to device layers. A search runs them for each clipping `depth`."""
    return [
        *([] if depth is None else [partial(choose_scales, clipping_depth=depth)]),
        *([partial(adopt_scales, is_calibrated=depth is not None)] if is_qdq else []),
        propagate_scales,
        partial(lower, keep_weights=is_qdq),
    ]


def layout(target: Target, output_names: tuple[str, ...]) -> list[Pass]:
    """From stages to the segments and transfers that a file holds."""
    return [forget_statistics, partial(lay_out, target=target, output_names=output_names)]
