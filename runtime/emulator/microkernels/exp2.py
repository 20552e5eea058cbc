"""A formula's `exp2`, with the reference's bits. AVX-512 has instructions for its steps."""

from collections.abc import Callable

import numpy as np

from axfuse.ir.dialects.device.formula import EXP2_COEFFICIENTS, EXP2_LIMIT
from axfuse.runtime.jit import ROUNDER, Value, concatenate, subvector

_LANES = 16
_SMALLER_MAGNITUDE, _TO_NEAREST, _CURRENT_ROUNDING = 2, 8, 4
"""The immediates of `vrangeps`, of `vreduceps`, and of any rounding."""


def exp2(x: Value, is_number: bool = False) -> Value:
    """`is_number` promises that no lane is NaN."""
    if is_number and _has_avx512(x):
        f = x.function
        limit, mode = f.constant(EXP2_LIMIT, np.float32, _LANES), _SMALLER_MAGNITUDE
        return unclamped_exp2(_each(lambda v: _avx512("range", v, limit, _immediate(v, mode)), x))
    return unclamped_exp2(x.maximum(-EXP2_LIMIT).minimum(EXP2_LIMIT))


def unclamped_exp2(x: Value) -> Value:
    if _has_avx512(x):
        rest = _each(lambda v: _avx512("reduce", v, _immediate(v, _TO_NEAREST)), x)
        return _each(lambda *v: _avx512("scalef", *v), _fraction(rest), x - rest)
    rounded = x + ROUNDER
    fraction = _fraction(x - (rounded - ROUNDER))
    power: Value = fraction.view(np.int32) + (rounded.view(np.int32) << 23)
    return power.view(np.float32)


def _fraction(rest: Value) -> Value:
    c1, c2, c3 = EXP2_COEFFICIENTS
    fraction: Value = ((rest * c3 + c2) * rest + c1) * rest + 1
    return fraction


def _has_avx512(x: Value) -> bool:
    isa = x.function.isa
    return "avx512dq" in isa.features and isa.lanes == _LANES and x.lanes % _LANES == 0


def _each(instruction: Callable[..., Value], *operands: Value) -> Value:
    """Applies an instruction to each register of long vectors."""
    starts = range(0, operands[0].lanes, _LANES)
    return concatenate([instruction(*(subvector(x, i, _LANES) for x in operands)) for i in starts])


def _avx512(name: str, x: Value, *others: Value) -> Value:
    unmasked = x, x.function.constant(-1, np.int16), _immediate(x, _CURRENT_ROUNDING)
    intrinsic = f"llvm.x86.avx512.mask.{name}.ps.512"
    return x.function.intrinsic(intrinsic, np.float32, _LANES, x, *others, *unmasked)


def _immediate(x: Value, number: int) -> Value:
    return x.function.constant(number, np.int32)
