"""How long one core takes over a layer whose tensors are in its own memory."""

from axfuse.compiler.estimate.describe import describe_stage
from axfuse.compiler.estimate.work import Kind, Tensor, Work
from axfuse.compiler.stages import Stage
from axfuse.passes.chip import METIS, Chip

_REDUCTION_PASSES = 3


def stage_cycles(
    stage: Stage,
    input_bits: int = 8,
    weight_bits: int = 8,
    output_bits: int = 8,
    chip: Chip = METIS,
) -> float:
    """What a stage costs at these widths, each 8 or 16. It needs no calibration."""
    works = (x.at_bits(input_bits, weight_bits, output_bits) for x in describe_stage(stage))
    return sum(_cycles(x, chip) for x in works)


def _cycles(work: Work, chip: Chip) -> float:
    rates, output = chip.rates, work.output

    def depth(x: Tensor) -> int:
        return -(-x.channels // chip.word) * x.itemsize

    if work.kind is Kind.VIEW:
        return 0
    taps = work.window.kernel[0] * work.window.kernel[1]
    words = max(x.pixels * depth(x) for x in (*work.inputs, output))
    if work.kind is Kind.DENSE:
        rows, columns = taps * depth(work.inputs[0]), -(-output.channels // chip.word)
        tiles = rows * columns * work.weight_itemsize
        each = max(rows, depth(output), tiles * chip.word**2 / chip.array_macs)
        loading = tiles // work.inputs[0].itemsize * chip.word * rates.load_cycles
        busy = output.pixels * each * rates.array_cycles + loading
    elif work.kind is Kind.DEPTHWISE:
        passes = taps * max(1, work.weight_itemsize)
        busy = output.pixels * depth(work.inputs[0]) * passes * rates.depthwise_cycles
    elif work.kind in (Kind.PRODUCT, Kind.ATTENTION):
        a, b = work.inputs[:2]
        scores = a.pixels * work.groups * -(-b.width // chip.word)
        busy = scores * a.itemsize * b.itemsize * rates.array_cycles
        if work.kind is Kind.ATTENTION:
            busy = 2 * busy + scores * _REDUCTION_PASSES * rates.vector_cycles
    else:
        busy = words * rates.vector_cycles * (_REDUCTION_PASSES if work.kind is Kind.REDUCE else 1)
    return rates.layer_cycles + busy
