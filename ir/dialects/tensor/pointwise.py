"""Operators whose every result element depends only on the input elements at that position.

Each class is named after its ONNX operator, and a unary operator's fields after its attributes.
"""

import math
from typing import Annotated, Any, ClassVar

import numpy as np

from axfuse.ir.dialects.tensor.base import Shape, TensorOperator, floats
from axfuse.ir.parameters import optional
from axfuse.ir.symbolic import Symbolic
from axfuse.ir.traits import Trait
from axfuse.ir.types import Array, TensorType

_MONOTONIC = Trait.POINTWISE | Trait.MONOTONIC
# x times a gate that rises from 0 to 1, as in HardSwish, Mish and Gelu, dips no lower than this.
GATED = (-0.375, math.inf)
LARGEST_REAL = 1e18
"""The device computes scales in float32, which must hold the product of two such numbers."""
_LARGEST_EXPONENT = 8


class Constant(TensorOperator, wire_name="Constant"):
    """A tensor that is known ahead. Arithmetic and layers hold their constants as fields."""

    value: Array

    def __call__(self) -> Array:
        return self.value

    def infer(self) -> tuple[TensorType, ...]:
        return (TensorType.of(self.value),)


class Pointwise(TensorOperator):
    """Inputs broadcast as in NumPy."""

    traits = Trait.POINTWISE

    bounds: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    """What the result lies within, whatever the inputs."""


class Cast(Pointwise, wire_name="Cast"):
    dtype: np.dtype[Any]

    def __call__(self, x: Array) -> Array:
        return x.astype(self.dtype)

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        return (x.with_dtype(self.dtype),)


class Binary(Pointwise):
    """Takes two float inputs, or one and `constant`, which is the second operand by default."""

    constant: Annotated[Array | None, optional(floats)] = None
    constant_first: bool = False

    function: ClassVar[Any]

    @classmethod
    def of(cls, a: Any, b: Any) -> Any:
        """The result for two values, or for a value and a constant in either order."""
        if not isinstance(b, Symbolic):
            return cls(b)(a)
        return cls()(a, b) if isinstance(a, Symbolic) else cls(a, constant_first=True)(b)  # type: ignore[arg-type]

    def operands(self, *inputs: Any) -> tuple[Any, ...]:
        if self.constant is None:
            return inputs
        return (self.constant, *inputs) if self.constant_first else (*inputs, self.constant)

    def per_channel(self, shape: tuple[int, ...], axis: int = 1) -> Array | None:
        """The constant for each index along `axis` of such an input, if it varies no other way."""
        if self.constant is None or self.constant.ndim > len(shape):
            return None
        sizes = (1,) * (len(shape) - self.constant.ndim) + self.constant.shape
        if self.constant.size != sizes[axis] or sizes[axis] not in (1, shape[axis]):
            return None
        return np.broadcast_to(self.constant.ravel(), shape[axis])

    def __call__(self, *inputs: Array) -> Array:
        return np.asarray(type(self).function(*self.operands(*inputs)))

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        types = [
            x if isinstance(x, TensorType) else TensorType.of(x) for x in self.operands(*inputs)
        ]
        if len(types) != 2 or len({x.dtype for x in types if x.dtype is not None}) > 1:
            raise ValueError(
                f"two operands of one dtype are needed, not {', '.join(map(str, types))}"
            )
        static = all(x.is_static for x in types)
        shape = np.broadcast_shapes(*(x.dims for x in types)) if static else None
        return (TensorType(inputs[0].dtype, shape),)

    def refusal(self, x: Shape, *others: Shape) -> str | None:
        if self.constant is not None and np.abs(self.constant).max() > LARGEST_REAL:
            return "its constant is too large for a range of integers to hold"
        return None

    def fits_nchw(self, x: Shape, *others: Shape) -> bool:
        return self.constant is None or self.per_channel(x) is not None


class Add(Binary, wire_name="Add"):
    traits = _MONOTONIC | Trait.COMMUTES
    function = np.add


class Sub(Binary, wire_name="Sub"):
    traits = _MONOTONIC
    function = np.subtract


class Mul(Binary, wire_name="Mul"):
    traits = _MONOTONIC | Trait.COMMUTES
    function = np.multiply


class Div(Binary, wire_name="Div"):
    function = np.divide

    @property
    def traits(self) -> Trait:
        is_scaling = self.constant is not None and not self.constant_first
        return Trait.POINTWISE if is_scaling else Trait.POINTWISE | Trait.STRETCHES

    def refusal(self, x: Shape, *others: Shape) -> str | None:
        divisor = None if self.constant_first else self.constant
        if divisor is not None and np.abs(divisor).min() < 1 / LARGEST_REAL:
            return "its divisor is 0, or nearly so"
        return super().refusal(x)


class Pow(Binary, wire_name="Pow"):
    traits = Trait.POINTWISE | Trait.STRETCHES
    function = np.power

    def refusal(self, x: Shape, *others: Shape) -> str | None:
        exponent = None if self.constant_first else self.constant
        if exponent is None or exponent.size > 1 or abs(exponent.item()) > _LARGEST_EXPONENT:
            return f"the device's exponents are single numbers up to {_LARGEST_EXPONENT}"
        return None


class Min(Binary, wire_name="Min"):
    traits = _MONOTONIC | Trait.COMMUTES
    function = np.minimum


class Max(Binary, wire_name="Max"):
    traits = _MONOTONIC | Trait.COMMUTES
    function = np.maximum


class PRelu(Binary, wire_name="PRelu"):
    traits = _MONOTONIC

    @staticmethod
    def function(x: Array, slope: Array) -> Array:
        return np.where(x < 0, x * slope, x)


Symbolic.arithmetic.update({"+": Add.of, "-": Sub.of, "*": Mul.of, "/": Div.of})


class Unary(Pointwise):
    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        return (x,)

    def refusal(self, x: Shape) -> str | None:
        return None


class Neg(Unary, wire_name="Neg"):
    traits = _MONOTONIC

    def __call__(self, x: Array) -> Array:
        return -x


class Abs(Unary, wire_name="Abs"):
    traits = _MONOTONIC

    def __call__(self, x: Array) -> Array:
        return np.asarray(np.abs(x))


class Exp(Unary, wire_name="Exp"):
    traits = _MONOTONIC | Trait.STRETCHES

    def __call__(self, x: Array) -> Array:
        return np.asarray(np.exp(x))


class Sqrt(Unary, wire_name="Sqrt"):
    traits = _MONOTONIC

    def __call__(self, x: Array) -> Array:
        return np.asarray(np.sqrt(x))


class Relu(Unary, wire_name="Relu"):
    traits = _MONOTONIC

    def __call__(self, x: Array) -> Array:
        return np.asarray(np.maximum(x, 0))


class LeakyRelu(Unary, wire_name="LeakyRelu"):
    traits = _MONOTONIC

    alpha: float = 0.01

    def __call__(self, x: Array) -> Array:
        return np.where(x < 0, x * self.alpha, x)


class Elu(Unary, wire_name="Elu"):
    traits = _MONOTONIC

    alpha: float = 1.0

    def __call__(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.expm1(np.minimum(x, 0)), x)


class Sigmoid(Unary, wire_name="Sigmoid"):
    traits = _MONOTONIC | Trait.SQUASHES
    bounds = (0, 1)

    def __call__(self, x: Array) -> Array:
        return np.asarray(np.exp(-np.logaddexp(0, -x)))


class HardSigmoid(Unary, wire_name="HardSigmoid"):
    traits = _MONOTONIC | Trait.SQUASHES
    bounds = (0, 1)

    alpha: float = 0.2
    beta: float = 0.5

    def __call__(self, x: Array) -> Array:
        return np.asarray(np.clip(self.alpha * x + self.beta, 0, 1))


class HardSwish(Unary, wire_name="HardSwish"):
    bounds = GATED

    def __call__(self, x: Array) -> Array:
        return np.asarray(x * np.clip(x / 6 + 0.5, 0, 1))


class Tanh(Unary, wire_name="Tanh"):
    traits = _MONOTONIC | Trait.SQUASHES
    bounds = (-1, 1)

    def __call__(self, x: Array) -> Array:
        return np.asarray(np.tanh(x))


class Softplus(Unary, wire_name="Softplus"):
    traits = _MONOTONIC

    def __call__(self, x: Array) -> Array:
        return np.asarray(np.logaddexp(0, x))


class Mish(Unary, wire_name="Mish"):
    bounds = GATED

    def __call__(self, x: Array) -> Array:
        return np.asarray(x * np.tanh(np.logaddexp(0, x)))


class Erf(Unary, wire_name="Erf"):
    traits = _MONOTONIC
    bounds = (-1, 1)

    def __call__(self, x: Array) -> Array:
        from scipy.special import erf  # Slow to import.

        return np.asarray(erf(x))


class Gelu(Unary, wire_name="Gelu"):
    bounds = GATED

    approximate: str = "none"

    def __call__(self, x: Array) -> Array:
        if self.approximate == "tanh":
            return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
        return np.asarray(x / 2 * (1 + Erf()(x / math.sqrt(2))))
