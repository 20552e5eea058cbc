"""Writes a `Formula` from ordinary arithmetic, in few steps.

The device's time for each element grows with the number of steps. So arithmetic with constants
emits nothing: it stays pending in a `Term` until a step cannot do without it.
"""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from axfuse.ir.dialects.device.formula import Formula, Step
from axfuse.ir.types import Array, Quantization, code_range

Constant: TypeAlias = float | Array
"""A number, or a vector with one entry for each channel."""

# A scale stays pending only within this factor of 1, so that float32 holds the ratio of any two.
_FARTHEST_SCALE = 1e15
_FLOAT32 = np.finfo(np.float32)


class Steps:
    """A formula in the making. A step that is asked for twice is written once."""

    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        self.written: list[Step] = []
        self._registers: dict[tuple[str | int | bytes, ...], int] = {}

    def emit(self, operation: str, *operands: int | Constant) -> int:
        """The register that holds the result. An `int` operand is a register."""
        held = tuple(x if isinstance(x, int) else _vector(x) for x in operands)
        key = (operation, *(x if isinstance(x, int) else x.tobytes() for x in held))
        if key not in self._registers:
            self._registers[key] = self.inputs + len(self.written)
            self.written.append(Step(operation, held))
        return self._registers[key]


@dataclass(frozen=True, eq=False)
class Term:
    """`clip(scale * r + offset, low, high)`, where `r` is a register or, if `inverted`, 1 / it."""

    steps: Steps
    register: int
    scale: Constant = 1.0
    offset: Constant = 0.0
    low: Constant = -np.inf
    high: Constant = np.inf
    inverted: bool = False

    # Makes `array * term` come to __rmul__, and not to NumPy.
    __array_ufunc__ = None

    def __add__(self, other: "Term | Constant") -> "Term":
        if not isinstance(other, Term):
            low, high = self.low + other, self.high + other
            return replace(self, offset=self.offset + other, low=low, high=high)
        a, b = self._affine(), other._affine()
        addend = Term(self.steps, b.register, b.scale / a.scale)._computed()
        total = self.steps.emit("add", a.register, addend)
        return Term(self.steps, total, a.scale, a.offset + b.offset)

    def __mul__(self, other: "Term | Constant") -> "Term":
        if not isinstance(other, Term):
            with np.errstate(invalid="ignore"):
                ends = self.low * other, self.high * other
            # Zero times an infinite bound is NaN, and leaves that side open.
            low = np.where(np.equal(other, 0), -np.inf, np.minimum(*ends))
            high = np.where(np.equal(other, 0), np.inf, np.maximum(*ends))
            scale, offset = self.scale * other, self.offset * other
            return replace(self, scale=scale, offset=offset, low=low, high=high)
        if self._is_quotient and not other._is_quotient:
            return other * self
        a = self._proportional()
        if other._is_quotient and _is_moderate(np.abs(other.scale)):
            quotient = self.steps.emit("div", a.register, other.register)
            return Term(self.steps, quotient, a.scale * other.scale)
        # One factor is taken at its real size, so that powers of integer sums cannot overflow.
        return Term(self.steps, self.steps.emit("mul", a.register, other._computed()), a.scale)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Term":
        return self * -1.0

    def __sub__(self, other: "Term | Constant") -> "Term":
        return self + -other

    def __rsub__(self, other: Constant) -> "Term":
        return -self + other

    def __truediv__(self, other: "Term | Constant") -> "Term":
        return self * (1.0 / other)

    def __rtruediv__(self, other: Constant) -> "Term":
        return Term(self.steps, self._computed(), other, inverted=True)

    def exp(self) -> "Term":
        return Term(self.steps, self.steps.emit("exp2", (self * np.log2(np.e))._computed()))

    def sqrt(self) -> "Term":
        return Term(self.steps, self.steps.emit("sqrt", self.clip(low=0.0)._computed()))

    def clip(self, low: Constant = -np.inf, high: Constant = np.inf) -> "Term":
        return replace(self, low=np.clip(self.low, low, high), high=np.clip(self.high, low, high))

    def max(self, other: "Term | Constant") -> "Term":
        return self._choose("max", other) if isinstance(other, Term) else self.clip(low=other)

    def min(self, other: "Term | Constant") -> "Term":
        return self._choose("min", other) if isinstance(other, Term) else self.clip(high=other)

    def rounded(self, quantization: Quantization) -> Formula:
        """The formula that gives this term's codes."""
        codes = self / quantization.scale.astype(np.float64) + quantization.zero_point.astype(float)
        # Every formula ends by clamping to its dtype, which does the work of bounds at those codes.
        lowest, highest = code_range(quantization.dtype)
        low = np.where(codes.low < lowest + 0.5, -np.inf, codes.low)
        high = np.where(codes.high > highest - 0.5, np.inf, codes.high)
        result = replace(codes, low=low, high=high)._computed()
        written = self.steps.written
        if result != self.steps.inputs + len(written) - 1:
            written.append(Step("add", (result, _vector(0.0))))
        return Formula(tuple(written), quantization.dtype)

    @property
    def _is_quotient(self) -> bool:
        unbounded = np.all(np.isinf(self.low)) and np.all(np.isinf(self.high))
        return bool(self.inverted and unbounded and not np.any(self.offset))

    def _computed(self) -> int:
        """A register that holds the term itself, with nothing pending."""
        register = self.register
        if self.inverted:
            register = self.steps.emit("div", np.asarray(self.scale), register)
        pending = (
            ("mul", 1.0 if self.inverted else self.scale, 1.0),
            ("add", self.offset, 0.0),
            ("max", self.low, -np.inf),
            ("min", self.high, np.inf),
        )
        for operation, constant, neutral in pending:
            if np.any(_vector(constant) != neutral):
                register = self.steps.emit(operation, register, np.asarray(constant))
        return register

    def _affine(self) -> "Term":
        """The same number with only a positive scale and an offset pending."""
        if self.inverted or not _is_moderate(self.scale):
            return Term(self.steps, (self - self.offset)._computed(), 1.0, self.offset)
        return Term(self.steps, self._in_units_of(self), self.scale, self.offset)

    def _proportional(self) -> "Term":
        """The same number with only a scale pending."""
        if self.inverted or not _is_moderate(np.abs(self.scale)):
            return Term(self.steps, self._computed())
        return Term(self.steps, (self / self.scale)._computed(), self.scale)

    def _in_units_of(self, unit: "Term") -> int:
        """A register that gives this term under the scale and offset of `unit`."""
        return ((self - unit.offset) / unit.scale)._computed()

    def _choose(self, operation: str, other: "Term") -> "Term":
        a = self._affine()
        return replace(a, register=self.steps.emit(operation, a.register, other._in_units_of(a)))


def _is_moderate(scale: Constant) -> bool:
    return bool(np.all((scale > 1 / _FARTHEST_SCALE) & (scale < _FARTHEST_SCALE)))


def _vector(constant: Constant) -> Array:
    """A step's constant, with one entry if all channels agree. Denormals are slow, and become 0."""
    exact = np.ravel(constant)
    held = np.where(np.isinf(exact), exact, exact.clip(_FLOAT32.min, _FLOAT32.max))
    vector = np.where(np.abs(held) < _FLOAT32.tiny, 0, held).astype(np.float32)
    return vector[:1] if np.all(vector == vector[0]) else vector
