"""What a device layer does between its integer sums and its int8 or int16 result.

Every step is one IEEE float32 operation, or a fixed sequence of them, so every CPU gives the same
bits. Scales, zero points, activations and residual additions are all steps; the result is
rounded once, at the end.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from axfuse.ir.types import CODE_DTYPES, INT8, Array, Codes, code_range

Operand: TypeAlias = int | NDArray[np.float32]
"""A register's number, or a constant: a vector with one entry, or one for each channel."""

EXP2_LIMIT = np.float32(60)
EXP2_COEFFICIENTS = np.array([0.69328293, 0.24221097, 0.05500893], np.float32)


def minimum(a: Array | np.float32, b: Array | np.float32) -> Array:
    """`b` unless `a` is smaller, so `b` when either is NaN."""
    return np.where(a < b, a, b)


def maximum(a: Array | np.float32, b: Array | np.float32) -> Array:
    """`b` unless `a` is larger, so `b` when either is NaN."""
    return np.where(a > b, a, b)


def exp2(x: Array) -> Array:
    """Two to the power `x`, within 0.011% for `x` in -60..60 and constant beyond."""
    x = minimum(maximum(x, -EXP2_LIMIT), EXP2_LIMIT)
    whole = np.rint(x)
    rest = x - whole
    c1, c2, c3 = EXP2_COEFFICIENTS
    return np.asarray(np.ldexp(((c3 * rest + c2) * rest + c1) * rest + 1, whole.astype(np.int32)))


OPERATIONS: Mapping[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": minimum,
    "max": maximum,
    "exp2": exp2,
    "sqrt": np.sqrt,
}
UNARY = ("exp2", "sqrt")


@dataclass(frozen=True, eq=False)
class Step:
    operation: str
    operands: tuple[Operand, ...]


@dataclass(frozen=True, eq=False)
class Formula:
    """The inputs fill the first registers, each step fills the next, and the last is the result."""

    steps: tuple[Step, ...] = ()
    dtype: np.dtype[Any] = INT8
    """The result's."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", np.dtype(self.dtype))

    def __call__(self, *inputs: Array) -> Codes:
        """Convert channels-last inputs to float32, run the steps, clamp, and round ties to even."""
        registers = [x.astype(np.float32) for x in inputs]
        with np.errstate(all="ignore"):
            for step in self.steps:
                operands = (registers[x] if isinstance(x, int) else x for x in step.operands)
                registers.append(OPERATIONS[step.operation](*operands))
            low, high = map(np.float32, code_range(self.dtype))
            clamped = minimum(maximum(registers[-1], low), high)
        codes = np.empty(np.broadcast_shapes(*(x.shape for x in inputs)), self.dtype)
        codes[...] = np.rint(clamped)
        return codes

    def check(self, inputs: int, channels: int) -> None:
        if self.dtype not in CODE_DTYPES:
            raise ValueError(f"a formula gives int8 or int16, not {self.dtype}")
        for filled, step in enumerate(self.steps, inputs):
            arity = 1 if step.operation in UNARY else 2
            if step.operation not in OPERATIONS or len(step.operands) != arity:
                raise ValueError(f"no step {step.operation!r} has {len(step.operands)} operands")
            for x in step.operands:
                if isinstance(x, int):
                    if not 0 <= x < filled:
                        raise ValueError(f"a step reads register {x}, but only {filled} are filled")
                elif x.dtype != np.float32 or x.shape not in ((1,), (channels,)):
                    raise ValueError(f"a step's constant must be float32[1] or float32[{channels}]")

    def __repr__(self) -> str:
        return f"<{' '.join(step.operation for step in self.steps)}>"
