"""How long one core takes over a layer whose tensors are in its own memory."""

from typing import Any, NamedTuple

import numpy as np

from axfuse.compiler.cost.describe import describe_stage
from axfuse.compiler.cost.work import Kind, Work
from axfuse.compiler.stages import Stage
from axfuse.passes.chip import METIS, Chip

_REDUCTION_PASSES, _MOST_COPIES = 3, 8


class Demand(NamedTuple):
    """What a layer asks of each of a core's units. With arrays as fields, it holds many layers."""

    launches: Any = 1
    array_words: Any = 0
    array_macs: Any = 0
    """With padding, and with each 8-bit pass of a wider operand."""
    loaded_words: Any = 0
    depthwise_words: Any = 0
    vector_words: Any = 0

    def cycles(self, chip: Chip) -> Any:
        rates = chip.rates
        return (
            self.launches * rates.layer_cycles
            + np.maximum(self.array_words * rates.array_cycles, self.array_macs / chip.array_macs)
            + self.loaded_words * rates.load_cycles
            + self.depthwise_words * rates.depthwise_cycles
            + self.vector_words * rates.vector_cycles
        )


def demand_of(work: Work, word: int) -> Demand:
    if work.kind is Kind.VIEW:
        return Demand(launches=0)
    first, last, output = work.inputs[0], work.inputs[-1], work.output
    height, width = work.window.kernel
    words = max(x.bytes(word) for x in (*work.inputs, output)) // word
    match work.kind:
        case Kind.DENSE:
            return _dense(work, word)
        case Kind.DEPTHWISE:  # Its unit has a path of its own, which is set up in the meantime.
            passes = height * width * max(1, work.weight_itemsize)
            return Demand(0, depthwise_words=output.pixels * first.words(word) * passes)
        case Kind.PRODUCT | Kind.ATTENTION:
            keys = work.inputs[1].width if last is not first else first.pixels
            scores = first.pixels * work.groups * -(-keys // word)
            depth = -(-first.channels // (work.groups * word))
            tiles = scores * depth * first.itemsize * last.itemsize
            if work.kind is Kind.PRODUCT:
                return Demand(1, tiles, tiles * word**2, words)
            softmax = _REDUCTION_PASSES * scores
            return Demand(1, 2 * tiles, 2 * tiles * word**2, 2 * words, vector_words=softmax)
        case Kind.CONCAT:  # The chip has none. It pads each input and adds them.
            return Demand(2 * len(work.inputs) - 1, vector_words=words * len(work.inputs))
    return Demand(vector_words=words * (_REDUCTION_PASSES if work.kind is Kind.REDUCE else 1))


def _dense(work: Work, word: int) -> Demand:
    (x, *_), y, (height, width) = work.inputs, work.output, work.window.kernel
    reads = height * x.itemsize if x.is_image else height * width * x.words(word)
    tiles = reads * -(-y.channels // word) * work.weight_itemsize
    # With few outputs, copies of the weights compute neighbouring pixels from shared reads.
    copies = 1 if x.is_image else min(_MOST_COPIES, max(1, word // y.channels))
    shared = min(1, (width + (copies - 1) * work.window.strides[1]) / (width * copies))
    passed = max(reads * shared * work.weight_itemsize, y.words(word))
    return Demand(1, y.pixels * passed, y.pixels * tiles * word**2, tiles // x.itemsize * word)


def stage_cycles(
    stage: Stage, input_bits: int = 8, weight_bits: int = 8, output_bits: int = 8
) -> float:
    """What a stage costs at these widths, each 8 or 16. It needs no calibration."""
    works = (x.at_bits(input_bits, weight_bits, output_bits) for x in describe_stage(stage))
    return float(sum(demand_of(x, METIS.word).cycles(METIS) for x in works))
