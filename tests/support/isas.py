"""Every instruction set, real or simulated, for tests that compare with the NumPy reference."""

from dataclasses import replace

import numpy as np
import pytest

from axfuse.runtime.emulator.microkernels.dot import DOTS
from axfuse.runtime.emulator.microkernels.narrowing import clamped
from axfuse.runtime.emulator.run.executable import NativeSegment
from axfuse.runtime.jit.isa import ISAS
from support.guards import Guards, assert_same_bits, run_guarded, run_spaced

BEST = next(isa for isa in ISAS.values() if isa.runs_here)


def simulated(isa):
    """An instruction set that this CPU lacks: its vectors, packing and tiles, in plain IR."""
    return replace(isa, name=simulated_dot(isa.name), features=BEST.features)


def simulated_dot(name):
    dot = DOTS[name]
    bits = 32 // dot.group

    def element(word, i, dtype):
        if dtype is np.uint8:
            return word >> i * bits & 255
        return word << 32 - (i + 1) * bits >> 32 - bits

    def products(x, w):
        return [element(x, i, dot.activation) * element(w, i, dot.weight) for i in range(dot.group)]

    def clamped_pairs(x, w):
        a, b, c, d = products(x, w)
        return [clamped(pair, np.int16) for pair in (a + b, c + d)]

    def multiply(total, x, w):
        return sum((clamped_pairs if dot.pairs else products)(x, w), total)

    def pairs(x, w):
        low, high = clamped_pairs(x, w)
        return (low & 0xFFFF | high << 16).view(np.int16)

    def square(total, x, w):
        for i in (0, 1):
            total = multiply(total, x.shuffle((i, i, i + 2, i + 2)), w.shuffle((i, i + 2) * 2))
        return total

    DOTS[f"{name}-simulated"] = replace(
        dot,
        instruction=multiply,
        wider=dot.wider and simulated_dot(dot.wider),
        narrower=dot.narrower and simulated_dot(dot.narrower),
        square=dot.square and square,
        pairs=dot.pairs and pairs,
    )
    return f"{name}-simulated"


def over(isas):
    return pytest.mark.parametrize("isa", list(isas), ids=lambda isa: isa.name)


ALL_ISAS = [isa if isa.runs_here else simulated(isa) for isa in ISAS.values()]
every_isa = over(ALL_ISAS)
# Only convolutions use the dot product. Other code depends on the vector width alone.
every_width = over({isa.lanes: isa for isa in ALL_ISAS}.values())


def assert_exact(segment, buffers, isa):
    expected = segment(*buffers)
    assert_same_bits(run_guarded(NativeSegment(segment, isa), buffers, Guards()), expected)
    assert_same_bits(run_spaced(segment, buffers, isa), expected)
