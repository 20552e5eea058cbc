"""Each pointwise operator as arithmetic that the device has."""

import math
import operator as python
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from axfuse.compiler.quantization.terms import Constant, Term
from axfuse.ir.dialects.tensor import pointwise
from axfuse.ir.operator import Operator

# erf(x) is within 0.00004 of tanh(x * polynomial(x²)) up to the limit, and 1 from there on.
_ERF_COEFFICIENTS = (1.12814337, 0.10408122, -0.00178649)
_ERF_LIMIT = 4.0
_EXPONENT_BITS = 12


def express(operator: Operator, inputs: Sequence[Term], channels: int) -> Term:
    """What `operator` gives. Its per-channel constant is repeated to fill `channels`."""
    if not isinstance(operator, pointwise.Binary):
        return _UNARY[type(operator)](*inputs, **operator.parameters())
    operands = (
        x if isinstance(x, Term) else np.resize(x.astype(np.float64), channels if x.size > 1 else 1)
        for x in operator.operands(*inputs)
    )
    return _BINARY[type(operator)](*operands)


def _max(a: Any, b: Any) -> Term:
    return a.max(b) if isinstance(a, Term) else _max(b, a)


def _min(a: Any, b: Any) -> Term:
    return a.min(b) if isinstance(a, Term) else _min(b, a)


def _power(x: Term, exponent: Constant) -> Term:
    """Each binary digit of the exponent's fraction is a repeated square root."""
    if (power := float(np.max(exponent))) < 0:
        return 1.0 / _power(x, -power)
    whole, fraction = divmod(round(power * 2**_EXPONENT_BITS), 2**_EXPONENT_BITS)
    factors, root = [x] * whole, x
    for digit in f"{fraction:0{_EXPONENT_BITS}b}".rstrip("0"):
        root = root.sqrt()
        factors += [root] * int(digit)
    return math.prod(factors[1:], start=factors[0]) if factors else x * 0.0 + 1.0


def _leaky(x: Term | Constant, alpha: Term | Constant) -> Any:
    if not isinstance(x, Term):
        return alpha * np.minimum(x, 0) + np.maximum(x, 0)
    if not isinstance(alpha, Term) and np.all(np.less_equal(alpha, 1)):
        return x.max(x * alpha)
    return x.max(0.0) + x.min(0.0) * alpha


def _sigmoid(x: Term) -> Term:
    return 1.0 / (1.0 + (-x).exp())


def _hard_sigmoid(x: Term, alpha: float, beta: float) -> Term:
    return (alpha * x + beta).clip(0.0, 1.0)


def _tanh(x: Term) -> Term:
    return 2.0 * _sigmoid(2.0 * x) - 1.0


def _softplus(x: Term) -> Term:
    # log(1 + u) is 2 atanh(u / (2 + u)), whose series is short for u up to 1.
    u = x.min(-x).exp()
    z = u / (2.0 + u)
    return x.max(0.0) + _odd_polynomial(z, (2.0, 2 / 3, 2 / 5, 2 / 7))


def _mish(x: Term) -> Term:
    # tanh(softplus(x)) is n / (n + 2).
    n = x.exp() * (x.exp() + 2.0)
    return x / (1.0 + 2.0 / n)


def _atanh_of_erf(x: Term) -> Term:
    return _odd_polynomial(x.clip(-_ERF_LIMIT, _ERF_LIMIT), _ERF_COEFFICIENTS)


def _gelu(x: Term, approximate: str) -> Term:
    if approximate == "tanh":
        inner = math.sqrt(2 / math.pi) * _odd_polynomial(x, (1.0, 0.044715))
    else:
        inner = _atanh_of_erf(x / math.sqrt(2))
    return x * _sigmoid(2.0 * inner)


def _odd_polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """`c0 x + c1 x³ + ...`, by Horner's rule."""
    square = x * x
    total = square * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * square
    return (total + coefficients[0]) * x


_BINARY: Mapping[type[Operator], Callable[[Any, Any], Term]] = {
    pointwise.Add: python.add,
    pointwise.Sub: python.sub,
    pointwise.Mul: python.mul,
    pointwise.Div: python.truediv,
    pointwise.Pow: _power,
    pointwise.Min: _min,
    pointwise.Max: _max,
    pointwise.PRelu: _leaky,
}

_UNARY: Mapping[type[Operator], Callable[..., Term]] = {
    pointwise.Neg: python.neg,
    pointwise.Abs: lambda x: x.max(-x),
    pointwise.Exp: Term.exp,
    pointwise.Sqrt: Term.sqrt,
    pointwise.Relu: lambda x: x.max(0.0),
    pointwise.LeakyRelu: _leaky,
    pointwise.Elu: lambda x, alpha: x.max(0.0) + alpha * (x.min(0.0).exp() - 1.0),
    pointwise.Sigmoid: _sigmoid,
    pointwise.HardSigmoid: _hard_sigmoid,
    pointwise.HardSwish: lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    pointwise.Tanh: _tanh,
    pointwise.Softplus: _softplus,
    pointwise.Mish: _mish,
    pointwise.Erf: lambda x: _tanh(_atanh_of_erf(x)),
    pointwise.Gelu: _gelu,
}
