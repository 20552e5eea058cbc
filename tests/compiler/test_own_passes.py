"""Users' rules and operators at compile time, with public names only."""

import numpy as np
import onnx
import pytest

from axfuse import compiler, ir, passes
from axfuse.ir import ops
from axfuse.passes.testing import check_fusion, onnx_graphs
from axfuse.runtime import op
from support.compiling import assert_compiles, samples_for
from support.onnx_models import Net, assert_close, run_source, sample_inputs


def between_layers(middle):
    net = Net()
    x = middle(net, net.conv(net.input(1, 8, 16, 16), 8, 8, 3, name="first"))
    return net.model(net.conv(x, 8, 8, 3, name="last"))


def checked(model, *rules, **settings):
    return compiler.check(model, compiler.CompilerConfig(passes=rules, **settings))


SINE = between_layers(lambda net, x: net.Sin(x, name="sine"))
THRESHOLD = between_layers(lambda net, x: net.ThresholdedRelu(x, alpha=0.0, name="gate"))


def test_an_opaque_node_matches_by_type_and_has_its_attributes():
    @passes.fusion(ops.Conv, ops.Onnx("LRN") | ops.Onnx("Sin"))
    def drop_idle_lrn(conv, lrn):
        seen.append((lrn.op_type, lrn.attributes))
        return conv if lrn.attributes["alpha"] == 0 else passes.Decline("it changes values")

    seen = []
    placement = checked(between_layers(lambda net, x: net.LRN(x, size=3, name="n")), drop_idle_lrn)
    assert seen[0] == ("LRN", {"alpha": 0.0001, "beta": 0.75, "bias": 1.0, "size": 3})
    assert "drop_idle_lrn declined conv 'first' + opaque 'n': it changes" in placement.explain()
    idle = between_layers(lambda net, x: net.LRN(x, size=3, alpha=0.0))
    assert checked(idle, drop_idle_lrn).segments == 1


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(
    "pattern",
    [
        (ops.Conv, ops.Sigmoid, ops.Mul),
        ([ops.Conv, (ops.Conv, ops.Sigmoid)], ops.Mul),
        (ops.Conv, [(), ops.Sigmoid], ops.Mul),
        (ir.Value, [ops.Sigmoid, ()], ops.Mul),
    ],
)
def test_a_value_may_have_two_readers_inside_a_match(pattern, swapped):
    @passes.fusion(*pattern)
    def through_tanh(*matched, match):
        (x,) = match.inputs
        x = matched[0](x) if isinstance(matched[0], ops.Conv) else x
        return x * (0.5 + ops.Tanh()(x / 2) / 2)

    model = between_layers(lambda net, x: net.Mul(*[x, net.Sigmoid(x)][:: -1 if swapped else 1]))
    assert "through_tanh fired" in checked(model, through_tanh).explain()
    assert_compiles(model, passes=[through_tanh])


def test_branches_from_different_values_do_not_match_one_stem():
    rule = passes.fusion(ir.Value, [(), ops.Sigmoid], ops.Mul)(lambda *_: [])
    model = between_layers(lambda net, x: net.Mul(x, net.Sigmoid(net.Neg(x))))
    assert "never matched: its branches start from different" in checked(model, rule).explain()


def test_a_rule_reads_constant_operands_and_builds_opaque_nodes():
    @passes.fusion(ops.Onnx("Mod"))
    def spell_out(mod, match):
        x, divisor = match.inputs[0], match.constant(match.inputs[1])
        assert match.constant(x) is None
        return x - ops.Onnx("Floor")(x / divisor) * divisor

    net = Net()
    part = net.model(net.Mod(net.Abs(net.input(1, 2, 3, 4)), 4.0, fmod=1))
    check_fusion(spell_out, onnx_graphs(1, containing=part), atol=1e-4, max_examples=5)


class Rectify(op.Operator):
    floor: float = 0

    def __call__(self, x):
        return np.maximum(x, 0)


class ByValue(Rectify):
    def lower(self, x):
        return ops.Max(self.floor)(x)


class ByChain(Rectify):
    def lower(self):
        return [ops.Neg(), ops.Neg(), ByValue()]


def giving(*replacement):
    @passes.fusion(ops.Onnx("ThresholdedRelu"))
    def own_rule(_):
        return replacement

    return own_rule


@pytest.mark.parametrize("own", [ByValue(), ByChain()])
def test_an_own_operator_is_lowered(own):
    assert_compiles(THRESHOLD, passes=[giving(own, ops.Abs(), ops.Relu())])


def test_check_fusion_judges_what_lower_gives():
    with pytest.raises(AssertionError, match="own_rule changed the result"):
        check_fusion(giving(ByValue(1)), onnx_graphs(1, containing=THRESHOLD), max_examples=3)


@pytest.mark.parametrize(
    ("own", "message"),
    [(Rectify(), "own_rule put Rectify .* `lower`"), (op.Softmax(), "own_rule .* ops.Softmax")],
)
def test_an_operator_that_cannot_be_stored_names_its_rule(own, message, tmp_path):
    config = compiler.CompilerConfig(passes=[giving(own)])
    with pytest.raises(compiler.CompileError, match=message):
        compiler.check(THRESHOLD, config)
    with pytest.raises(compiler.CompileError, match=message):
        compiler.build(THRESHOLD, tmp_path / "m.axm", calibration=samples_for(SINE), config=config)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["Softmax", "Resize", "Constant"])
def test_a_pipelines_class_is_pointed_to_its_twin(name):
    rule = passes.fusion(getattr(op, name))(lambda x: x)
    with pytest.warns(UserWarning, match=f"use ops.{name}"):
        assert f"use ops.{name}" in checked(SINE, rule).explain()


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        ((ops.Conv, ops.Conv), "conv 'last' reads Sin opaque 'sine', where the pattern has Conv"),
        ((ops.Conv, ops.Relu), "the graph has no Relu"),
        ((ops.Onnx("Conv"),), "use ops.Conv"),
    ],
)
def test_a_rule_that_never_matches_gets_its_nearest_miss(pattern, reason):
    config = compiler.CompilerConfig(passes=[passes.fusion(*pattern)(lambda *_: [])])
    assert reason in compiler.quantize(SINE, samples_for(SINE), config).explain()


def raises(graph):
    raise KeyError("oops")


def gives_nonsense(graph):
    return 7


def dangles(graph):
    return ir.Graph(graph.inputs, graph.nodes[1:], graph.outputs)


def drops_outputs(graph):
    return ir.Graph(graph.inputs, graph.nodes, ())


@passes.fusion(ops.Conv, ops.Onnx("Sin"))
def reads_inside(conv, sine, match):
    return ops.Relu()(match.nodes[0].output)


@pytest.mark.parametrize("bad", [raises, gives_nonsense, dangles, drops_outputs, reads_inside])
def test_a_broken_pass_is_named(bad):
    name = getattr(bad, "name", None) or bad.__name__
    with pytest.raises(compiler.CompileError, match=name):
        checked(SINE, bad)


def test_the_graph_is_dumped_after_each_pass(tmp_path):
    config = compiler.CompilerConfig(passes=[giving(ops.Relu())], dump_ir=tmp_path)
    compiler.quantize(THRESHOLD, samples_for(THRESHOLD), config)
    texts = {x.name: x.read_text() for x in sorted(tmp_path.iterdir())}
    assert "ThresholdedRelu" in texts["01-simplify.ir.txt"]
    assert "relu(name='gate')" in texts["02-own_rule.ir.txt"]
    assert "device_segment" in list(texts.values())[-1]
    compiler.check(THRESHOLD, config)
    assert not list(tmp_path.glob("*lay_out*"))


def test_a_graph_goes_to_onnx_and_back_with_its_names():
    net = Net()
    x = net.input("batch", 3, 4, 4, name="image")
    model = net.model(net.Identity(net.Sin(net.conv(x, 3, 2))), x)
    graph = ir.from_onnx(model)
    written = ir.to_onnx(passes.run_passes(graph, [giving(ops.Relu())]))
    onnx.checker.check_model(written)
    assert written.graph.input[0].name == "image"
    assert written.graph.output[0].name == model.graph.output[0].name
    inputs = sample_inputs(graph)
    assert_close(run_source(written, inputs), run_source(model, inputs))


@pytest.mark.parametrize(
    "pattern",
    [
        (ops.Conv, ops.Onnx("LRN")),
        ([ops.MaxPool, ops.Softmax], ops.Concat, ops.Slice),
        (ops.Pad, ops.Resize | ops.Transpose, ops.Div),
    ],
)
def test_graphs_are_drawn_around_a_pattern(pattern):
    @passes.fusion(*pattern)
    def spoil(*_, match):
        raise RuntimeError("it has matched")

    with pytest.raises(AssertionError, match="it has matched"):
        check_fusion(spoil, onnx_graphs(1, containing=pattern), max_examples=1)
