import weakref

import numpy as np
import pytest

from axfuse.ir import Builder, Graph, Node, Value, VerificationError, evaluate, verify
from axfuse.ir.dialects.tensor.movement import Reshape
from axfuse.ir.dialects.tensor.pointwise import Add, Relu
from axfuse.ir.interpreter import run
from axfuse.ir.types import tensor


def small():
    builder = Builder()
    x = builder.input(tensor(np.float32, 2, 3))
    total = builder.add(Add(name="sum"), x, builder.add(Relu(), x))
    return builder.finish(builder.add(Reshape((-1,)), total))


def test_graphs_print_as_stable_text():
    assert str(small()).splitlines() == [
        "graph(%0: float32[2,3]):",
        "  %1: float32[2,3] = relu() %0",
        "  %2: float32[2,3] = add(name='sum') %0, %1",
        "  %3: float32[6] = reshape(shape=(-1)) %2",
        "  return %3",
    ]


def test_the_verifier_names_each_kind_of_fault():
    graph = small()
    relu, add, reshape = graph.nodes
    wrong = Value(tensor(np.float32, 7))
    faults = {
        "add 'sum' reads a value that nothing before it": ((add, relu, reshape), graph.outputs),
        "relu defines a value that already exists": ((relu, relu, add, reshape), graph.outputs),
        "returns a value that nothing produces": ((relu, add), graph.outputs),
        r"gives float32\[2,3\], but": ((Node(Relu(), graph.inputs, (wrong,)),), (wrong,)),
        "reshape cannot take its inputs": (
            (Node(Reshape((7,)), graph.inputs, (wrong,)),),
            (wrong,),
        ),
    }
    verify(graph)
    for message, (nodes, outputs) in faults.items():
        with pytest.raises(VerificationError, match=message):
            verify(Graph(graph.inputs, nodes, outputs))


def test_values_are_freed_after_their_last_use():
    made = []

    def relu(x):
        result = x.copy()
        made.append(weakref.ref(result))
        return result

    assert run(small(), [relu, np.add, lambda _: made[0]() is None], [np.ones(1)]) == [True]


def test_an_error_names_its_step():
    with pytest.raises(AttributeError) as caught:
        run(small(), [abs, max, Reshape((-1,))], [1])
    assert caught.value.__notes__ == ["in step 2, reshape"]


def test_long_graphs_need_no_recursion():
    builder = Builder()
    x = builder.input(tensor(np.float32, 1))
    for _ in range(5000):
        x = builder.add(Add(np.ones(1, np.float32)), x)
    verify(graph := builder.finish(x))
    assert evaluate(graph, np.zeros(1, np.float32)) == [5000]
