"""Models that break other compilers, each taken through a file and compared with onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from axfuse import compiler
from axfuse.runtime import op
from support.compiling import assert_compiles, assert_near, built, outputs_of, samples_for
from support.onnx_models import Net, run_source

SHAPE = (1, 4, 9, 9)
TO_NHWC, TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]


def model_of(build, opset=17, shape=SHAPE):
    net = Net(opset)
    outputs = build(net, net.input(*shape, name="x"))
    return net.model(*([outputs] if isinstance(outputs, str) else outputs))


def shared_weight(n, x):
    weight = n.constant(n.weights(4, 4, 3, 3))
    return [n.batch_norm(n.Conv(x, weight), 4) for _ in range(2)]


def zero_pad_before_max_pool(n, x):
    negative = n.Sub(n.conv(x, 4, 4), 9.0)
    return n.MaxPool(n.Pad(negative, [0, 0, 1, 1] * 2), kernel_shape=[2, 2])


def inner_values(n, x):
    y = n.conv(x, 4, 4)
    normal = n.batch_norm(y, 4)
    gate = n.Sigmoid(normal)
    return [n.conv(n.Mul(normal, gate), 4, 4), y, gate, n.conv(y, 4, 2)]


def odd_signature(n, x):
    n.input(3, name="unused")
    return [y := n.conv(x, 4, 4), x, n.constant([1.0, 2.0]), y]


def tensorflow(n, x):
    for reads in (9, 6):
        y = n.Transpose(n.conv(n.Transpose(x, perm=TO_NCHW), reads, 6, 3), perm=TO_NHWC)
        x = n.Relu(n.Add(y, n.weights(6)))
    return x


def shuffle(n, x):
    groups = n.Reshape(n.Relu(n.conv(x, 4, 8, group=2)), [1, 2, 4, 9, 9])
    y = n.Reshape(n.Transpose(groups, perm=[0, 2, 1, 3, 4]), [1, 8, 9, 9])
    return n.conv(n.conv(y, 8, 8, 3, group=8), 8, 8, group=2)


def coordinates(n, x):
    y = n.Concat(n.Transpose(n.conv(x, 4, 4), perm=TO_NHWC), n.weights(1, 9, 9, 2), axis=3)
    return n.conv(n.Transpose(y, perm=TO_NCHW), 6, 4)


def pieces(n, x):
    parts = n.SplitToSequence(n.conv(x, 4, 4), [1, 3], axis=1)
    return n.conv(n.SequenceAt(parts, 1), 3, 4)


def contributed(n, x):
    n.opsets["com.microsoft"] = 1
    return n.conv(n.Inverse(n.Add(x, 9 * np.eye(9, dtype="f")), domain="com.microsoft"), 4, 4)


CASES = {
    "a shared weight": shared_weight,
    "batch norm after a bias": lambda n, x: n.batch_norm(n.conv(x, 4, 4, 3), 4),
    "batch norm after a scaled Gemm": lambda n, x: n.batch_norm(
        n.Gemm(n.Flatten(x), n.weights(5, 324), n.weights(5), alpha=0.1, beta=3.0, transB=1), 5
    ),
    "batch norm after a grouped ConvTranspose": lambda n, x: n.batch_norm(
        n.ConvTranspose(x, n.weights(4, 3, 3, 3), n.weights(6), group=2, strides=[2, 2]), 6
    ),
    "a zero Pad before MaxPool": zero_pad_before_max_pool,
    "a mean before a padded Conv": lambda n, x: n.conv(n.Sub(x, 3 + n.weights(4, 1, 1)), 4, 4, 3),
    "inner values with other readers": inner_values,
    "an odd signature": odd_signature,
    "channels last": tensorflow,
    "a product on three axes": lambda n, x: n.Relu(
        n.Add(n.MatMul(n.Reshape(x, [-1, 9, 9]), n.weights(9, 7)), n.weights(7))
    ),
    "rarer activations": lambda n, x: n.conv(
        n.Mean(n.Selu(y := n.conv(x, 4, 4)), n.Celu(y, alpha=2.0), y), 4, 4
    ),
}


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("case", CASES)
def test_rewriting_keeps_results(case, batch):
    assert_compiles(model_of(CASES[case], shape=(batch, *SHAPE[1:])))


@pytest.mark.parametrize(
    ("build", "segments"), [(pieces, 2), (contributed, 1), (shuffle, 1), (coordinates, 1)]
)
def test_layers_behind_host_work_reach_the_device(build, segments):
    model = model_of(build)
    assert_compiles(model, segments)
    assert compiler.check(model).device_mac_share == 1


@pytest.mark.parametrize(("stride", "dilation", "total"), [(2, 1, 1), (1, 3, 3), (2, 3, 3)])
@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
def test_automatic_padding(mode, stride, dilation, total):
    def conv(**padding):
        window = {"strides": [stride] * 2, "dilations": [dilation] * 2}
        return model_of(lambda n, x: n.Conv(x, n.weights(4, 4, 2, 2), **window, **padding))

    first = total // 2 if mode == "SAME_UPPER" else total - total // 2
    explicit = conv(pads=[first] * 2 + [total - first] * 2)
    assert_compiles(conv(auto_pad=mode), reference=explicit)


@pytest.mark.parametrize("opset", [11, 19, 22])
@pytest.mark.parametrize("counted", [None, 0, 1])
@pytest.mark.parametrize("kernel", [2, 4])
def test_pools_that_round_up(opset, counted, kernel):
    def build(n, x):
        window = {"kernel_shape": [kernel] * 2, "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
        kind = "MaxPool" if counted is None else "AveragePool"
        return n.conv(n.node(kind, n.conv(x, 4, 4), count_include_pad=counted, **window), 4, 4)

    assert_compiles(model_of(build, opset))


@pytest.mark.parametrize("factor", [3.0, 1.5])
@pytest.mark.parametrize(
    "rounding", ["linear", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
)
@pytest.mark.parametrize(
    "coordinates",
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"],
)
def test_resize(coordinates, rounding, factor):
    def build(n, x):
        how = {"mode": "linear"} if rounding == "linear" else {"nearest_mode": rounding}
        how["coordinate_transformation_mode"] = coordinates
        return n.conv(n.Resize(n.conv(x, 4, 4), "", [1, 1, factor, factor], **how), 4, 4)

    assert_compiles(model_of(build, 19), segments=None)


@pytest.mark.parametrize("opset", range(7, 24))
def test_every_opset_keeps_its_softmax(opset):
    model = model_of(lambda n, x: n.Softmax(n.Mul(n.conv(x, 4, 4), 0.3), axis=1), opset)
    assert_compiles(model)


@pytest.mark.parametrize("ir_version", [3, 4])
def test_weights_listed_as_inputs_are_not_asked_for(ir_version):
    model = model_of(lambda n, x: n.conv(x, 4, 4), opset=8)
    model.ir_version = ir_version
    for x in model.graph.initializer:
        model.graph.input.append(helper.make_tensor_value_info(x.name, x.data_type, x.dims))
    assert list(assert_compiles(model).signature.names) == ["x"]


def test_local_functions():
    body, net = Net(), Net()
    result, opsets = body.silu("a"), [helper.make_opsetid("", 17)]
    net.opsets["mine"] = 1
    model = net.model(net.Silu(net.conv(net.input(*SHAPE), 4, 4), domain="mine"))
    model.functions.append(
        helper.make_function("mine", "Silu", ["a"], [result], body.nodes, opsets)
    )
    assert_compiles(model)


def test_a_side_file_is_not_needed_afterwards(tmp_path):
    path, source = tmp_path / "model.onnx", model_of(shared_weight)
    onnx.save(model_of(shared_weight), path, save_as_external_data=True, size_threshold=0)
    samples = samples_for(source)
    compiler.build(path, output := tmp_path / "out" / "model.axm", calibration=samples)
    for file in tmp_path.iterdir():
        if file.is_file():
            file.unlink()
    assert_near(op.load(output)(*samples[0]), run_source(source, samples[0]))


@pytest.mark.parametrize("ends", [np.float16, np.float32])
def test_half_precision_has_a_float32_signature(ends, tmp_path):
    net = Net()
    x = net.Cast(net.input(*SHAPE, dtype=ends), to=TensorProto.FLOAT16)
    y = net.Relu(net.Conv(x, net.weights(4, 4, 3, 3).astype(np.float16)))
    one = numpy_helper.from_array(np.ones(1, np.float16))
    y = net.Add(y, net.ConstantOfShape(net.Shape(y), value=one))
    model = net.model(net.Cast(y, to=helper.np_dtype_to_tensor_dtype(np.dtype(ends))))
    onnx.save(model, tmp_path / "half.onnx")
    samples = samples_for(model)
    expected = [run_source(model, samples[0])[0].astype(np.float32)]
    assert compiler.check(model).device_mac_share == 1
    for operator in (built(model, samples), op.onnx_model(tmp_path / "half.onnx")):
        assert operator.signature.types[0].dtype == np.float32
        for dtype in (ends, np.float32):
            assert_near([operator(samples[0][0].astype(dtype))], expected)


def test_double_precision_stays_exact_on_the_host():
    net = Net()
    y = net.MatMul(net.input(2, 8, dtype=np.float64), net.weights(8, 8).astype(np.float64))
    assert_compiles(net.model(y), segments=0, share=0)


def test_check_names_a_node_that_onnxruntime_lacks():
    net = Net()
    model = net.model(net.Erf(net.input(3, dtype=np.int16), name="odd"))
    with pytest.raises(compiler.CompileError, match=r"onnxruntime cannot run.*odd"):
        compiler.check(model)


def test_a_graph_that_is_calibrated_in_several_pieces():
    def build(n, x):
        y = first = n.conv(x, 4, 4)
        for _ in range(600):
            y = n.Sin(y)
        return n.conv(n.Add(y, first), 4, 4)

    assert_compiles(model_of(build), segments=2)


def test_an_empty_input():
    assert_compiles(model_of(lambda n, x: n.MatMul(x, n.weights(3, 4)), shape=(0, 3)), segments=0)


def test_pixels_as_bytes():
    net = Net()
    x = net.Cast(net.input(2, 9, 9, 3, dtype=np.uint8), to=TensorProto.FLOAT)
    assert_compiles(net.model(net.conv(net.Transpose(net.Div(x, 255.0), perm=TO_NCHW), 3, 4, 3)))


@pytest.mark.parametrize("coordinates", [False, True])
def test_sparse_weights(coordinates):
    model = model_of(lambda n, x: n.Conv(x, np.maximum(n.weights(4, 4, 3, 3), 0)))
    dense = model.graph.initializer.pop()
    weight = numpy_helper.to_array(dense)
    places = np.argwhere(weight) if coordinates else np.flatnonzero(weight)
    parts = numpy_helper.from_array(weight[weight > 0], dense.name), numpy_helper.from_array(places)
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, weight.shape))
    assert_compiles(model)


def test_attention_and_layer_norms_stay_on_the_device():
    def block(n, x):
        def linear(x, reads, writes):
            return n.Add(n.MatMul(x, n.weights(reads, writes) / reads**0.5), n.weights(writes))

        def norm(x):
            return n.LayerNormalization(x, np.ones(64, np.float32))

        normal = norm(x)
        q, k, v = (linear(normal, 64, 64) for _ in range(3))
        weights = n.Softmax(n.Div(n.MatMul(q, n.Transpose(k, perm=[0, 2, 1])), 8.0))
        x = n.Add(x, linear(n.MatMul(weights, v), 64, 64))
        return n.Add(x, linear(n.Gelu(linear(norm(x), 64, 256)), 256, 64))

    model = model_of(block, 20, (1, 16, 64))
    assert_compiles(model)
    assert compiler.check(model).device_mac_share == 1


def test_inputs_keep_their_order_and_a_swap_is_pointed_out():
    net = Net()
    b, a = net.input(1, 2, 9, 9, name="b"), net.input(*SHAPE, name="a")
    model = net.model(net.conv(a, 4, 3), net.conv(b, 2, 5))
    with pytest.raises(ValueError, match=r"0: 'b' float32\[1,2,9,9\], 1: 'a' .*swapped"):
        outputs_of(assert_compiles(model), samples_for(model)[0][::-1])
