"""What is folded away, what stays behind the device, and what cannot become a static graph."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from axfuse import compiler
from support.compiling import assert_compiles, built, samples_for
from support.onnx_models import Net, run_source

SHAPE = (1, 4, 6, 6)


def loop(net, x, trips, step, going=lambda body, trip, y: body.Identity("going")):
    body = Net(prefix="body")
    trip, _ = body.input(dtype=np.int64), body.input(dtype=bool, name="going")
    y = step(body, body.input(*SHAPE))
    graph = body.graph(going(body, trip, y), y, body.Neg(y))
    return net.Loop(trips, True, x, body=graph, results=2, name="loop")


def layer(net, x):
    return net.Tanh(net.conv(x, 4, 4))


def branch(net, x, condition, step):
    yes, no = Net(prefix="yes"), Net(prefix="no")
    branches = {"then_branch": yes.graph(step(yes, x)), "else_branch": no.graph(no.Neg(x))}
    return net.If(condition, name="branch", **branches)


def positive(net, x):
    return net.Greater(net.ReduceMax(x, keepdims=0), 0.0)


@pytest.mark.parametrize(
    "build",
    [
        lambda n, x: loop(n, x, 3, layer),
        lambda n, x: loop(n, x, "", layer, lambda body, trip, y: body.Less(trip, 2)),
        lambda n, x: loop(n, layer(n, x), 0, layer)[:1],
        lambda n, x: [branch(n, x, n.Equal(n.Size(x), 144), layer)],
    ],
)
def test_control_flow_on_constants_is_folded(build):
    net = Net()
    model = net.model(*build(net, net.input(*SHAPE)))
    assert_compiles(model, share=0.08)
    assert compiler.check(model).device_mac_share == 1


@pytest.mark.parametrize("length", [3, 40])
@pytest.mark.parametrize("opset", [8, 9, 17])
def test_scan(opset, length):
    net, body = Net(opset), Net(prefix="body")
    total = body.Add(body.input(2), body.input(2))
    graph = body.graph(total, body.Neg(total))
    for output in graph.output:
        output.CopyFrom(helper.make_tensor_value_info(output.name, TensorProto.FLOAT, [2]))
    if opset == 8:
        inputs, settings = (
            ["", net.input(3, 2), net.Abs(net.input(3, length, 2))],
            {"directions": [1]},
        )
    else:
        inputs = [net.input(2), net.input(2, length)]
        settings = {"scan_input_axes": [1], "scan_output_axes": [1], "scan_input_directions": [1]}
    outputs = net.Scan(*inputs, body=graph, num_scan_inputs=1, results=2, **settings)
    assert_compiles(net.model(*outputs), segments=0, share=0)


def computed_slice(net, x):
    end = net.Add(net.Cast(net.Reshape(positive(net, x), [1]), to=TensorProto.INT64), [3])
    return net.Slice(x, [0], end, [2], name="crop")


def test_every_blocker_is_listed_before_any_calibration(tmp_path):
    net = Net()
    x = net.input(*SHAPE)
    found = net.Cast(net.NonZero(x, name="find"), to=TensorProto.FLOAT)
    rows = net.Greater(net.ReduceMax(x, axes=[0, 1, 3], keepdims=0), 0.0)
    dynamic = [
        net.Reshape(
            found, net.Concat([1, 4, 1], net.Shape(found, start=1), axis=0), name="follows"
        ),
        net.Compress(x, rows, axis=2, name="keep"),
        computed_slice(net, x),
        loop(net, x, 5, Net.silu, lambda body, trip, y: positive(body, y))[0],
    ]
    model = net.model(
        *(layer(net, y) for y in dynamic),
        branch(net, x, positive(net, x), layer),
        net.Abs(net.Identity(net.input(4, dtype=np.complex64, name="wave")), name="size"),
        net.NonZero(layer(net, x), name="harmless"),
    )
    with pytest.raises(compiler.CompileError) as checked:
        compiler.check(model)
    lines = {line.split("'")[1]: line for line in str(checked.value).splitlines() if "'" in line}
    rewrites = dict.fromkeys(("find", "keep", "crop", "loop"), "validity flags")
    rewrites |= {"branch": "Where", "wave": "two float tensors", "size": "two float tensors"}
    assert lines.keys() == rewrites.keys()
    assert all(rewrites[name] in line for name, line in lines.items())

    def samples():
        yield pytest.fail("a sample was read")

    with pytest.raises(compiler.CompileError, match="cannot become a static graph"):
        compiler.build(model, tmp_path / "model.axm", calibration=samples())


def test_keep_on_host_accepts_a_blocker():
    net = Net()
    model = net.model(layer(net, computed_slice(net, layer(net, net.input(*SHAPE)))))
    with pytest.raises(compiler.CompileError, match=r"(?s)'crop'.*keep_on_host"):
        compiler.check(model)
    assert_compiles(model, keep_on_host=["crop"], share=0.08)


@pytest.mark.parametrize(
    "tail",
    [
        computed_slice,
        lambda n, y: branch(n, y, positive(n, y), Net.silu),
        lambda n, y: loop(n, y, 3, Net.silu, lambda body, trip, y: positive(body, y))[1],
        lambda n, y: loop(n, y, 2000, lambda body, y: body.Neg(y))[0],
        lambda n, y: n.TopK(n.Flatten(y), [5], results=2)[0],
    ],
)
def test_data_dependent_tails_stay_in_the_postamble(tail):
    net = Net()
    assert_compiles(net.model(tail(net, net.conv(net.input(*SHAPE), 4, 4))))


def test_an_exported_nms_returns_as_many_rows_as_it_finds():
    net = Net()
    x = net.input(*SHAPE)
    scores = net.Reshape(net.Conv(x, np.ones((1, 4, 1, 1), np.float32)), [1, 1, 36])
    boxes = np.float32([[[i, 0, i + 1, 1] for i in range(36)]])
    kept = net.NonMaxSuppression(boxes, scores, [10], [0.5], [3.0], name="nms")
    model = net.model(net.Gather(boxes[0], net.Gather(kept, 2, axis=1)))
    loaded = built(model, samples_for(model))
    assert "'nms': its result's shape depends on the data" in str(compiler.check(model))
    for count in (0, 1, 3):
        image = np.zeros(SHAPE, np.float32)
        image[0, :, 2, :count] = 1 + 0.1 * np.arange(count)
        assert loaded(image).shape == (count, 4)
        np.testing.assert_array_equal(loaded(image), run_source(model, [image])[0])
