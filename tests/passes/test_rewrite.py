import numpy as np
import pytest

from axfuse import passes
from axfuse.ir import Builder, Graph, VerificationError, evaluate
from axfuse.ir.dialects.tensor.movement import Concat, Reshape
from axfuse.ir.dialects.tensor.pointwise import Abs, Add, Mul, Neg, Relu, Sigmoid
from axfuse.ir.types import tensor

X = np.float32([-2, 3])


def chain(*operators, also=()):
    builder = Builder()
    values = [builder.input(tensor(np.float32, 2))]
    for operator in operators:
        values.append(builder.add(operator, values[-1]))
    return builder.finish(values[-1], *(values[i] for i in also))


def applied(graph, *rules):
    """The kinds that remain, and the log, having checked that the results are kept."""
    log = []
    result = passes.run_passes(graph, rules, log)
    np.testing.assert_array_equal(evaluate(result, X), evaluate(graph, X))
    return [node.operator.kind() for node in result.nodes], list(map(str, log))


@passes.fusion(Neg, Neg)
def cancel(first, second):
    return []


@passes.fusion(Add, Add)
def merge(first, second):
    first.constant = first.constant + second.constant
    return first


def test_chains_fold_as_they_come():
    graph = chain(*[Add(np.float32([1]))] * 3000, Neg(), Relu(), Neg(), Neg())
    assert applied(graph, merge, cancel)[0] == ["add", "neg", "relu"]


def test_a_value_with_another_reader_is_still_produced():
    kinds, log = applied(chain(Neg(), Neg(), also=[1]), cancel)
    assert kinds == ["neg", "neg"]
    assert log == ["cancel declined neg: the result of neg is also needed elsewhere"]


def test_reads_follow_a_value_that_stands_in_for_another():
    assert applied(chain(Add(X), Neg(), Neg(), Add(X), also=[3]), cancel, merge)[0] == ["add"] * 2


def test_branching_patterns_see_their_types():
    @passes.fusion([Relu, (Neg, Relu)], Add)
    def halves(positive, negate, negative, add, match):
        assert [str(value.type) for value in match.inputs] == ["float32[2]"]
        return Abs()

    builder = Builder()
    x = builder.input(tensor(np.float32, 2))
    negative = builder.add(Relu(), builder.add(Neg(), x))
    graph = builder.finish(builder.add(Add(), builder.add(Relu(), x), negative))
    assert applied(graph, halves)[0] == ["abs"]


def test_a_replacement_can_be_a_graph():
    @passes.fusion([Relu, ...], Concat)
    def hoist(relus, concat, match):
        part = Builder()
        joined = part.add(concat, *(part.input(value.type) for value in match.inputs))
        return part.finish(part.add(relus[0], joined))

    builder = Builder()
    x = builder.input(tensor(np.float32, 2))
    parts = [builder.add(Relu(), value) for value in (x, builder.add(Neg(), x))]
    graph = builder.finish(builder.add(Concat(0), *parts))
    assert applied(graph, hoist)[0] == ["neg", "concat", "relu"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda: 1 / 0, "rule broken failed on sigmoid: division by zero"),
        (lambda: None, "rule broken .* returned None; return an operator, a value"),
        (lambda: Reshape((2, 1)), r"rule broken .* gives float32\[2,1\] in place of float32\[2\]"),
        (Mul, "rule broken .* two operands"),
        (Sigmoid, "broken never stopped firing"),
    ],
)
def test_a_broken_rule_is_named(body, message):
    def broken(sigmoid):
        return body()

    with pytest.raises(VerificationError, match=message):
        passes.run_passes(chain(Sigmoid()), [cancel, passes.fusion(Sigmoid)(broken)])


def test_a_broken_pass_is_named():
    def reverse(graph):
        return Graph(graph.inputs, graph.nodes[::-1], graph.outputs)

    with pytest.raises(VerificationError, match="pass reverse broke the graph"):
        passes.run_passes(chain(Neg(), Relu()), [reverse])


def test_a_pattern_of_anything_but_operator_classes_is_refused():
    with pytest.raises(TypeError, match="operator classes"):
        passes.fusion(Neg(), Neg)
