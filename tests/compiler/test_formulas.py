"""Formulas against the float operators that they stand for."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from axfuse.compiler.quantization.activations import express
from axfuse.compiler.quantization.ranges import Range
from axfuse.compiler.quantization.terms import Steps, Term
from axfuse.ir.dialects.tensor import pointwise as pw
from axfuse.ir.types import Quantization

MIXED = np.array([0.5, 0, -2], np.float32)
BINARY = [pw.Add, pw.Sub, pw.Mul, pw.Min, pw.Max, pw.PRelu]
OPERATORS = [
    *(kind() for kind in (pw.Neg, pw.Abs, pw.Relu, pw.Elu, pw.Sigmoid, pw.Tanh, pw.Erf)),
    *(kind() for kind in (pw.HardSigmoid, pw.HardSwish, pw.Softplus, pw.Mish, pw.Gelu)),
    *(pw.LeakyRelu(alpha) for alpha in (0.1, -0.5, 3.0)),
    *(kind(MIXED, first) for kind in BINARY for first in (False, True)),
    *(pw.Pow(np.array(power, np.float32)) for power in (2, 3)),
    pw.Gelu("tanh"),
    pw.Div(np.array(-6, np.float32)),
]


def sums_and_term(reach, steps):
    sums = np.linspace(-1e6, 1e6, 2001).astype(np.int32)[:, None].repeat(3, 1)
    scale = reach / 1e6 * np.array([1, 0.7, 0.4])
    return sums, sums * scale, Term(steps, 0, scale)


def error_in_steps(formula, sums, expected, quantization):
    """What the formula loses beyond the half step of its final rounding."""
    codes = expected / quantization.scale + quantization.zero_point
    return np.abs(formula(sums) - codes.clip(-128, 127)).max() - 0.5


@pytest.mark.parametrize("reach", [0.05, 1, 8, 300])
@pytest.mark.parametrize("operator", OPERATORS, ids=repr)
def test_each_operator_is_within_a_tenth_of_a_step(operator, reach):
    sums, x, term = sums_and_term(reach, Steps(1))
    expected = operator(x)
    quantization = Range(expected.min(0), expected.max(0)).quantization()
    formula = express(operator, [term], 3).rounded(quantization)
    formula.check(1, 3)
    assert error_in_steps(formula, sums, expected, quantization) < 0.1


@given(st.data())
def test_any_expression_keeps_its_meaning(data):
    sums, x, term = sums_and_term(2, Steps(1))
    values = [(x, term)]
    for _ in range(data.draw(st.integers(1, 5))):
        operator = data.draw(st.sampled_from(OPERATORS + [kind() for kind in BINARY] * 3))
        takes_two = isinstance(operator, pw.Binary) and operator.constant is None
        picked = [values[-1], *[data.draw(st.sampled_from(values))] * takes_two]
        reals, terms = zip(*picked, strict=True)
        values.append((operator(*reals), express(operator, terms, 3)))
    expected, term = values[-1]
    reach = np.abs(expected).max(0) + 1
    quantization = Range(-reach, reach).quantization()
    assert error_in_steps(term.rounded(quantization), sums, expected, quantization) < 0.2


def test_constants_fold_and_needless_clamps_go():
    def steps(function, zero_point):
        result = Quantization(np.full(3, 0.1, np.float32), np.full(3, zero_point, np.int8))
        return repr(function(sums_and_term(8, Steps(1))[2]).rounded(result))

    assert steps(lambda x: x * express(pw.Sigmoid(), [x], 3), -120) == "<mul exp2 add div mul add>"
    assert steps(lambda x: (x * 3.0 - 1.0).max(0.0), -128) == "<mul add>"
    assert steps(lambda x: x.clip(0.0, 6.0), -100) == "<mul add max min>"
