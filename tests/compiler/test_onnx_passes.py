"""onnx-graphsurgeon at the boundary: users' passes, its graphs as models, and cutting."""

import ml_dtypes
import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from onnx import helper

from axfuse import compiler
from axfuse.compiler.frontend.importer import open_source
from axfuse.passes.testing import check_fusion, onnx_graphs
from support.compiling import assert_compiles, samples_for
from support.onnx_models import Net, assert_close, run_source


def edited(model, *onnx_passes, **settings):
    return open_source(model, compiler.CompilerConfig(onnx_passes=onnx_passes, **settings)).proto


def network(activation="Relu", opset=17, **settings):
    net = Net(opset)
    x = net.node(activation, net.conv(net.input(1, 4, 8, 8), 4, 8, 3), name="act", **settings)
    return net.model(net.Softmax(net.conv(x, 8, 4, name="head"), axis=1))


def to_hard_swish(graph):
    for node in graph.nodes:
        if node.name == "act":
            node.op, node.domain = "HardSwish", None


def idle(graph):
    pass


def test_a_pass_replaces_what_onnxruntime_cannot_run():
    model = network("MySwish", domain="mine")
    model.opset_import.append(helper.make_opsetid("mine", 1))
    helper.set_model_props(model, {"names": "kept"})
    before = model.SerializeToString()
    loaded = assert_compiles(model, reference=network("HardSwish"), onnx_passes=[to_hard_swish])
    assert loaded.model.metadata == {"names": "kept"}
    assert model.SerializeToString() == before


def test_a_newer_operator_converts_the_other_nodes():
    """Before opset 13, Softmax flattens from its axis on."""
    net, (x,) = Net(17), samples_for(network(), 1)
    y = net.conv(net.HardSwish(net.conv(net.input(1, 4, 8, 8), 4, 8, 3)), 8, 4)
    flattening = net.model(net.Reshape(net.Softmax(net.Flatten(y)), (1, 4, 8, 8)))
    actual = run_source(edited(network(opset=11), to_hard_swish), x)
    assert_close(actual, run_source(flattening, x))


def test_a_new_graph_keeps_the_models_opset_and_may_be_unsorted():
    def rebuild(graph):
        return gs.Graph(graph.nodes[::-1], graph.inputs, graph.outputs)

    net = Net()
    x = net.input(2, 3, 4)
    for _ in range(1500):
        x = net.Neg(x)
    model = net.model(net.Softmax(x, axis=1))
    (inputs,) = samples_for(model, 1)
    model.graph.node.reverse()
    result = edited(model, rebuild, lambda graph: graph.toposort().cleanup())
    assert_close(run_source(result, inputs), run_source(model, inputs))


def test_two_constants_of_one_name_stay_apart():
    def shift_twice(graph):
        last = graph.nodes[-1]
        for shift in (1, 10):
            constant = gs.Constant("shift", np.arange(4, dtype=np.float32) * shift)
            last.inputs[0] = graph.layer(
                op="Add", inputs=[last.inputs[0], constant], outputs=["y"]
            )[0]

    net = Net()
    model = edited(net.model(net.Neg(net.input(4))), shift_twice)
    assert run_source(model, [np.zeros(4, np.float32)])[0].tolist() == [0, -11, -22, -33]


def test_old_files_empty_lists_and_4_bit_weights_survive():
    net = Net(21)
    codes = np.array([[1, -2], [3, -8]]).astype(ml_dtypes.int4)
    y = net.ReduceSum(net.MatMul(net.input(2, 2), net.DequantizeLinear(codes, 0.5)))
    model = net.model(net.Transpose(net.Squeeze(y)))
    model.graph.node[-1].attribute.append(helper.make_attribute("perm", [], attr_type=7))
    result = edited(
        model, lambda g: [x.values for x in g.tensors().values() if x.name[0] == "c"] and None
    )
    (inputs,) = samples_for(model, 1)
    assert_close(run_source(result, inputs), run_source(model, inputs))

    old = network(opset=8)
    old.ir_version = 3
    old.graph.input.extend(
        helper.make_tensor_value_info(x.name, 1, x.dims) for x in old.graph.initializer
    )
    onnx.checker.check_model(edited(old, idle))


def test_a_pass_sees_that_an_output_is_needed_and_folds_no_random_node():
    net = Net()
    inner = net.Add(net.input(2), net.RandomUniformLike(np.zeros(2, np.float32)))
    readers = []

    def look(graph):
        readers.append(len(graph.fold_constants().outputs[0].outputs))

    result = edited(net.model(inner, net.Neg(inner)), look)
    assert readers == [2]
    assert "RandomUniformLike" in [node.op_type for node in result.graph.node]


def test_a_graph_as_the_model_is_left_unchanged():
    def zero_weights(graph):
        graph.nodes[0].inputs[1].values[:] = 0

    graph = gs.import_onnx(network())
    weights = graph.nodes[0].inputs[1].values
    graph.nodes.append(gs.Node("Neg", inputs=graph.inputs, outputs=[gs.Variable("dead")]))
    assert_compiles(graph, reference=network())
    compiler.check(graph, compiler.CompilerConfig(onnx_passes=[zero_weights]))
    assert weights.any() and len(graph.nodes) == 5


def raises(graph):
    raise KeyError("oops")


def gives_nonsense(graph):
    return "done"


def makes_a_cycle(graph):
    graph.nodes[1].inputs[0] = graph.nodes[2].outputs[0]


def dangles(graph):
    del graph.nodes[0]


def renames(graph):
    graph.outputs[0].name = "other"


def reshapes(graph):
    graph.nodes[0].attrs["strides"] = [2, 2]


def invents(graph):
    graph.nodes[1].op = "Rleu"


def starves(graph):
    graph.nodes[0].inputs.clear()


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (raises, "oops"),
        (gives_nonsense, "returned 'done'"),
        (makes_a_cycle, "cycle"),
        (dangles, "no node of the graph produces"),
        (renames, "changed the model's outputs"),
        (reshapes, "changed the model's outputs"),
        (invents, "Rleu"),
        (starves, "input size 0"),
    ],
)
def test_a_broken_pass_is_named(bad, cause, tmp_path):
    config = compiler.CompilerConfig(onnx_passes=[idle, bad])
    with pytest.raises(compiler.CompileError, match=f"(?s)pass {bad.__name__}.*{cause}"):
        compiler.build(
            network(), tmp_path / "m.axm", calibration=samples_for(network()), config=config
        )
    assert not list(tmp_path.iterdir())


def test_outputs_cut_the_model_in_their_order():
    reference = network()
    del reference.graph.output[:]
    reference.graph.output.extend(onnx.ValueInfoProto(name=x) for x in ("Conv2:0", "Relu1:0"))
    loaded = assert_compiles(network(), reference=reference, outputs=["Conv2:0", "Relu1:0"])
    assert loaded.model.output_names == ("Conv2:0", "Relu1:0")


@pytest.mark.parametrize("wrong", ["Conv2", "head"])
def test_an_unknown_output_gets_near_matches(wrong):
    with pytest.raises(compiler.CompileError, match="did you mean 'Conv2:0'"):
        edited(network(), outputs=[wrong])


def test_check_fusion_judges_onnx_passes():
    models = onnx_graphs(1, containing=network())
    with pytest.raises(AssertionError, match="idle never fired"):
        check_fusion(onnx_passes=[idle], pipelines=models, max_examples=2)

    def wrong(graph):
        next(node for node in graph.nodes if node.op == "Softmax").attrs["axis"] = 2

    with pytest.raises(AssertionError, match="wrong changed the result"):
        check_fusion(onnx_passes=[wrong], pipelines=models, max_examples=2)
