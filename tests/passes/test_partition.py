from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from axfuse.ir import verify
from axfuse.ir.dialects.onnx.reader import from_onnx
from axfuse.ir.errors import CompileError
from axfuse.passes.legalize import legalize
from axfuse.passes.partition import DeviceRegion, HostRegion, Partition, partition
from axfuse.passes.simplify import simplify
from axfuse.passes.target import TARGETS
from axfuse.runtime.formats.onnx_files import load_onnx
from support.onnx_models import Net, assert_computes, kinds

TARGET = TARGETS["emulator"]


def split(model, keep_on_host=(), shapes=None, tolerance=1e-5):
    """Partition a model, and check all that every partition promises."""
    graph = legalize()(simplify(from_onnx(model, shapes or {}).graph))
    result = Partition(partition(graph, TARGET, keep_on_host))
    explained = dict(result.reasons)
    for segment in result.graph.nodes:
        inner = segment.operator.graph
        verify(inner)
        assert set(inner.inputs).isdisjoint(inner.outputs)
        if isinstance(segment.operator, DeviceRegion):
            assert not any(TARGET.refusal(node) for node in inner.nodes if node.inputs)
            assert len({x.type.dims[0] for x in inner.inputs}) == 1
        else:
            assert isinstance(segment.operator, HostRegion)
            assert all(explained[node] for node in inner.nodes if node.inputs)
    assert_computes(result.graph, model, tolerance)
    return result


def outline(result):
    """Host segments in brackets, and device regions in braces."""
    return " ".join(
        ("[{}]" if node.operator.name else "{{{}}}").format(" ".join(kinds(node.operator.graph)))
        for node in result.graph.nodes
    )


def regions(result):
    return [node for node in result.graph.nodes if isinstance(node.operator, DeviceRegion)]


def residual(n, x):
    y = n.conv(x, 4, 4)
    return [n.GlobalAveragePool(n.Relu(n.Add(y, n.conv(y, 4, 4))))]


def peaks(n, x):
    heat = n.Sigmoid(n.conv(x, 4, 4))
    return [heat, n.MaxPool(heat, kernel_shape=[3, 3])]


def boxes_and_scores(n, x):
    return n.Concat(n.conv(x, 4, 4), n.Sigmoid(n.conv(x, 4, 2)), axis=1)


def normalized(n, x):
    y = n.conv(x, 4, 4)
    y = n.Sub(y, n.GlobalAveragePool(y))
    return [n.Div(y, n.Sqrt(n.Add(n.GlobalAveragePool(n.Mul(y, y)), 1e-5)))]


CASES = {
    "a variance": (normalized, "{conv channel_norm}"),
    "one small conv": (lambda n, x: [n.conv(x, 4, 1)], "{conv}"),
    "one pool": (lambda n, x: [n.MaxPool(x, kernel_shape=[2, 2])], "{max_pool}"),
    "one activation": (lambda n, x: [n.Tanh(x)], "{tanh}"),
    "nothing for the device": (lambda n, x: [n.Softmax(n.Relu(x))], "[relu softmax]"),
    "leading arithmetic": (
        lambda n, x: [n.conv(n.Div(n.Sub(x, n.weights(4, 1, 1)), 2.0), 4, 4)],
        "[sub div] {conv}",
    ),
    "trailing activation": (lambda n, x: [n.silu(n.conv(x, 4, 4))], "{conv sigmoid mul}"),
    "trailing residual": (residual, "{conv conv add relu average_pool}"),
    "probabilities": (
        lambda n, x: [n.Mul(n.Sigmoid(n.conv(x, 4, 4)), 2.0)],
        "{conv} [sigmoid mul]",
    ),
    "pooled probabilities": (peaks, "{conv} [sigmoid max_pool]"),
    "boxes and scores": (lambda n, x: [boxes_and_scores(n, x)], "{conv conv} [sigmoid concat]"),
    "a sum over mixed ranges": (
        lambda n, x: [n.conv(boxes_and_scores(n, x), 6, 1)],
        "{conv conv} [sigmoid concat conv]",
    ),
    "an expectation": (
        lambda n, x: [n.conv(n.Softmax(n.conv(x, 4, 4), axis=1), 4, 1)],
        "{conv} [softmax conv]",
    ),
    "an island": (
        lambda n, x: [n.conv(n.Relu(n.Sin(n.conv(x, 4, 4))), 4, 4)],
        "{conv} [opaque relu] {conv}",
    ),
    "a trivial region": (
        lambda n, x: [n.conv(n.Sin(n.conv(x, 4, 8, 5)), 8, 2)],
        "{conv} [opaque conv]",
    ),
    "separate tails": (
        lambda n, x: [n.Sigmoid(n.conv(x, 4, 2)), n.Softmax(n.conv(x, 4, 2))],
        "{conv conv} [sigmoid] [softmax]",
    ),
    "a constant map": (
        lambda n, x: [n.conv(n.Concat(n.conv(x, 4, 4), n.weights(1, 2, 6, 6), axis=1), 6, 4)],
        "{constant conv concat conv}",
    ),
    "two batch sizes": (
        lambda n, x: [n.conv(x, 4, 4), n.conv(n.input(2, 4, 6, 6), 4, 4)],
        "{conv} {conv}",
    ),
    "signals": (
        lambda n, x: [
            n.Conv(
                n.Relu(n.batch_norm(n.Conv(n.Reshape(x, [1, 4, 36]), n.weights(5, 4, 3)), 5)),
                n.weights(2, 5, 3),
            )
        ],
        "[reshape] {conv relu conv} [reshape]",
    ),
    "an odd signature": (
        lambda n, x: [y := n.conv(x, 4, 4), x, n.constant([1.0]), y],
        "{conv} [constant]",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_where_the_cuts_fall(case):
    build, expected = CASES[case]
    net = Net()
    assert outline(split(net.model(*build(net, net.input(1, 4, 6, 6))))) == expected


def test_a_recurrence_counts_as_work_on_the_host():
    net = Net()
    x = net.MatMul(net.input(1, 5, 8), net.weights(8, 8))
    result = split(
        net.model(net.LSTM(x, net.weights(1, 8, 8), net.weights(1, 8, 2), hidden_size=2))
    )
    assert result.device_mac_share == pytest.approx(64 / (64 + 64 + 16))


def test_a_sequence_crosses_between_host_segments():
    net = Net()
    x = net.input(1, 4, 6, 6)
    parts = net.SequenceConstruct(x, net.Neg(x))
    y = net.conv(net.SequenceAt(parts, 1), 4, 4)
    result = split(net.model(net.ConcatFromSequence(net.SequenceInsert(parts, y), axis=1)))
    assert [node.operator.name for node in result.graph.nodes] == ["preamble", "", "postamble"]


@pytest.mark.parametrize("pattern", ["block[1]/conv", "block[1]/*", "block?[1-3]?/conv"])
def test_keep_on_host(pattern):
    net = Net()
    x = net.input(1, 4, 6, 6)
    for name in ("block1/conv", "block[1]/conv", "last"):
        x = net.Relu(net.conv(x, 4, 4, name=name))
    result = split(net.model(x), [pattern])
    assert outline(result) == "{conv relu} [conv relu] {conv relu}"
    assert result.device_mac_share == pytest.approx(2 / 3)
    with pytest.raises(CompileError, match=r"'lest' matches no node.*'last'"):
        split(net.model(x), ["lest"])


def joined_in(n, a, b, shape):
    """Joins and slices the middle axis of another shape."""
    both = n.Concat(n.Reshape(a, shape), n.Reshape(b, shape), axis=1)
    return n.Reshape(n.Slice(both, [1], [1 + shape[1]], [1]), [1, 4, 4, 4])


STEPS = [
    lambda n, a, b: n.conv(a, 4, 4, 3),
    lambda n, a, b: n.conv(a, 4, 4, group=2),
    lambda n, a, b: n.batch_norm(a, 4),
    lambda n, a, b: n.silu(a),
    lambda n, a, b: n.Sigmoid(a),
    lambda n, a, b: n.Sin(a),
    lambda n, a, b: n.Softmax(a, axis=1),
    lambda n, a, b: n.Sub(a, b),
    lambda n, a, b: n.Add(a, n.weights(4)),
    lambda n, a, b: n.Mul(n.GlobalAveragePool(n.Tanh(a)), b),
    lambda n, a, b: n.Add(a, n.ReduceSum(b, [0, 2], keepdims=0)),
    lambda n, a, b: n.MatMul(a, n.weights(4, 4) / 2),
    lambda n, a, b: n.Slice(n.Concat(a, b, axis=1), [1], [5], [1]),
    lambda n, a, b: n.Slice(n.Concat(a, b, axis=3), [2], [6], [3]),
    lambda n, a, b: joined_in(n, a, b, [4, 4, 4]),
    lambda n, a, b: joined_in(n, a, b, [1, 4, 16]),
    lambda n, a, b: joined_in(n, a, b, [16, 1, 4]),
    lambda n, a, b: joined_in(n, a, b, [8, 4, 2]),
    lambda n, a, b: n.Transpose(a, perm=[0, 2, 3, 1]),
    lambda n, a, b: n.Transpose(a, perm=[0, 3, 1, 2]),
    lambda n, a, b: n.Reshape(n.Max(n.Flatten(a), n.Flatten(b)), [1, 4, 4, 4]),
    lambda n, a, b: n.Reshape(n.Transpose(n.Reshape(a, [2, 32])), [1, 4, 4, 4]),
]
RECENT = st.integers(1, 4)


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(STEPS), RECENT, RECENT), min_size=4, max_size=20), RECENT)
def test_generated_graphs_keep_their_results(steps, outputs):
    """Every value is 1x4x4x4, so that a wrong axis gives a wrong result and not an error."""
    net = Net()
    values = [net.input(1, 4, 4, 4)] * 4
    for step, a, b in steps:
        values.append(step(net, values[-a], values[-b]))
    split(net.model(*values[-outputs:]), tolerance=1e-4)


@pytest.mark.parametrize(
    ("name", "segments", "channels", "outputs"),
    [
        ("yolov8n", ["", "postamble"], 3, 6),
        ("yolov8n-seg", ["", "postamble"], 3, 10),
        ("yolo11n", ["", "postamble"], 3, 6),
        ("yolox_nano", ["preamble", "", "postamble"], 12, 9),
        ("ppocr_cls", ["", "postamble"], 3, 1),
    ],
)
def test_real_models(shared, name, segments, channels, outputs):
    model = load_onnx(shared / "models" / f"{name}.onnx")
    result = split(model, (), {"x": (1, 3, 48, 192)} if name == "ppocr_cls" else {}, 1e-4)
    assert [node.operator.name for node in result.graph.nodes] == segments
    assert [x.type.dims[1] for x in regions(result)[0].inputs] == [channels]
    assert len(regions(result)[-1].outputs) == outputs
    assert result.device_mac_share > 0.99


def test_the_demo_model():
    result = split(load_onnx(files("axfuse.cli.demo") / "shapes.onnx"), tolerance=1e-4)
    assert [node.operator.name for node in result.graph.nodes] == ["preamble", "", "postamble"]
