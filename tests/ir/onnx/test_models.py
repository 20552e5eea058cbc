"""Whole models: signatures, control flow, host segments and sessions."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper

from axfuse.ir import Builder, evaluate
from axfuse.ir.dialects.onnx import session
from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.dialects.onnx.reader import from_onnx
from axfuse.ir.dialects.onnx.writer import to_onnx
from axfuse.ir.dialects.tensor.movement import Reshape, Slice
from axfuse.ir.dialects.tensor.reductions import ReduceSum, Softmax
from axfuse.ir.errors import CompileError
from axfuse.ir.types import tensor
from support.onnx_models import Net, assert_close, assert_computes, kinds, run_source, sample_inputs


def check(model):
    graph = from_onnx(model).graph
    assert_computes(graph, model)
    assert_computes(from_onnx(to_onnx(graph)).graph, model)
    return graph


def test_odd_signatures_are_kept_and_results_alias_nothing():
    net = Net()
    x, _ = net.input(2, 3), net.input(1)
    y = net.Relu(x)
    model = net.model(y, x, net.constant([1.0, 2.0]), y, net.Reshape(x, [6]))
    segment = HostSegment(check(model))
    inputs = sample_inputs(segment.graph)
    expected = [y.copy() for y in run_source(model, inputs)]
    results = segment(*inputs)
    assert not np.shares_memory(results[0], results[3])
    for result in results:
        result[...] = 99
    assert_close(segment(np.asfortranarray(inputs[0]), inputs[1]), expected)


def test_host_segments_share_one_session_and_pickle(monkeypatch):
    net = Net()
    segment = HostSegment(net.read(net.Sin(net.input(3))))
    opened, real = [], session.open_session
    monkeypatch.setattr(session, "open_session", lambda *a, **k: opened.append(a) or real(*a, **k))
    x = np.float32([1, 2, 3])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: segment.snapshot()(x), range(8)))
    assert len(opened) == 1
    assert_close([*results, pickle.loads(pickle.dumps(segment))(x)], [np.sin(x)] * 9)


@pytest.mark.parametrize("rows", [0, 5])
def test_a_dynamic_first_axis_is_written(rows):
    builder = Builder()
    x = builder.input(tensor(np.float32, None, 12))
    for operator in (Reshape((-1, 3, 4)), Softmax(2), Slice(2, 2, -1, -1), ReduceSum(1)):
        x = builder.add(operator, x)
    graph, sample = builder.finish(x), Net().weights(rows, 12)
    assert_close([HostSegment(graph)(sample)], evaluate(graph, sample))


def test_names_and_metadata_are_kept():
    net = Net()
    model = net.model(net.Clip(net.Relu(net.input(2, name="x"), name=""), 0.0, 1.0, name="clip"))
    helper.set_model_props(model, {"stride": "32"})
    read = from_onnx(model)
    assert (read.graph.inputs[0].name, read.output_names) == ("x", ("Clip1:0",))
    assert read.metadata == {"stride": "32"}
    assert [node.operator.name for node in check(model).nodes] == ["Relu0:0", "clip", "clip"]


@pytest.mark.parametrize("constant", [True, False])
def test_branches_capture_values_and_fold_on_constants(constant):
    net, yes, no = Net(), Net(prefix="branch"), Net(prefix="branch")
    x = net.input(2, 3)
    outer = net.Relu(x)
    condition = True if constant else net.Greater(net.ReduceSum(x, keepdims=0), 0.0)
    y = net.If(
        condition,
        then_branch=yes.graph(yes.Add(outer, 1.0)),
        else_branch=no.graph(no.Mul(no.Neg(x), net.constant(2.0))),
    )
    graph = check(net.model(net.Abs(y)))
    assert ("opaque" in kinds(graph)) != constant
    assert graph.outputs[0].type.shape == (2, 3)


def test_random_operators_are_not_folded():
    net = Net()
    graph = net.read(net.Add(net.input(4), net.RandomNormal(shape=[4])))
    assert kinds(graph) == ["opaque", "add"]


def test_shapes_that_depend_on_data_stay_unknown():
    net = Net()
    found = net.Cast(net.NonZero(net.Relu(net.input(3, 4))), to=1)
    assert check(net.model(net.Transpose(net.Add(found, 1.0)))).outputs[0].type.shape == (None, 2)


def test_sequences_maps_and_other_domains():
    net = Net(opset=11)
    net.opsets |= {"ai.onnx.ml": 1, "com.microsoft": 1}
    x = net.Gelu(net.input(1, 2), domain="com.microsoft")
    scores = net.ZipMap(net.Relu(x), classlabels_strings=["a", "b"], domain="ai.onnx.ml")
    first = net.SequenceAt(net.SplitToSequence(x, axis=1), 0)
    assert "relu" in kinds(check(net.model(scores, first)))


def test_local_functions_unsorted_nodes_and_weights_listed_as_inputs():
    body, net = Net(), Net()
    result = body.silu("a")
    function = helper.make_function(
        "mine", "Silu", ["a"], [result], body.nodes, [helper.make_opsetid("", 17)]
    )
    net.opsets["mine"] = 1
    model = net.model(net.Silu(net.Neg(net.input(3)), domain="mine"))
    model.functions.append(function)
    assert kinds(check(model)) == ["neg", "sigmoid", "mul"]

    for opset in (8, 17):
        net = Net(opset)
        y = net.Relu(net.Add(net.input(3), net.weights(3)))
        net.input(3, name="constant0")
        net.nodes.reverse()
        model = net.model(y)
        model.ir_version = 3
        assert len(check(model).inputs) == 1


def test_the_newest_versions_open():
    net = Net(onnx.defs.onnx_opset_version())
    model = net.model(net.Sin(net.input(1)))
    model.ir_version = onnx.IR_VERSION
    x = np.float32([1])
    assert_close(session.open_session(model, optimize=True).run(None, {"in0": x}), [np.sin(x)])
    assert_close([HostSegment(from_onnx(model).graph)(x)], [np.sin(x)])


@pytest.mark.parametrize(
    "build",
    [
        lambda n, x: n.conv(x, 5, 2, name="culprit"),
        lambda n, x: n.Reshape(x, [7, -1], name="culprit"),
        lambda n, x: n.NoSuchOperator(x, name="culprit"),
        lambda n, x: n.Add(x, "nowhere", name="culprit"),
    ],
)
def test_a_wrong_node_is_named(build):
    net = Net()
    with pytest.raises(CompileError, match="'culprit'"):
        net.read(build(net, net.input(1, 3, 4, 4)))
