"""Files whose checksums are right, and whose content is not."""

from functools import reduce
from operator import getitem

import numpy as np
import pytest
from onnx import TensorProto, helper

from axfuse.ir.dialects.onnx.reader import from_onnx
from axfuse.ir.dialects.onnx.writer import to_onnx
from axfuse.passes.testing.network import Network
from axfuse.runtime import FormatError, IncompatibleAxeError, op
from axfuse.runtime.formats import host
from axfuse.runtime.formats.embedded import parse_onnx
from support.files import AXE, AXM, AXM_2, forged, members_of, parts_of, zipped
from support.onnx_models import run_source

MANIFEST, PROGRAM, WEIGHTS, PREAMBLE = "manifest.toml", "step1.json", "step1.bin", "step0.onnx"
CONV, POOL = (PROGRAM, "layers", 0), (PROGRAM, "layers", 2)
IMAGE = (1, 3, 8, 8)


@pytest.fixture
def parts():
    return parts_of(AXM)


@pytest.fixture
def load(tmp_path):
    def write_and_load(content):
        (tmp_path / "model.axm").write_bytes(content)
        return op.load(tmp_path / "model.axm")

    return write_and_load


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ((MANIFEST, "resluts"), [], "unknown key 'resluts'; did you mean 'results'"),
        ((MANIFEST, "output_names"), ["one"], "2 results and 1 output_names"),
        ((MANIFEST, "results", 0), 99, "does not exist"),
        ((MANIFEST, "inputs", 0, "dtype"), "(9,9)V99", "no input has the dtype"),
        ((MANIFEST, "inputs", 0, "shape", 2), 9, r"says that it takes \['float32\[1,3,8,8"),
        ((MANIFEST, "inputs", 0, "shape", 2), -8, "impossible shape"),
        ((MANIFEST, "inputs", 0, "shape", 2), 2**40, "bytes for one tensor"),
        ((MANIFEST, "steps", 2, "graph"), PREAMBLE, "names the member 'step0.onnx' 2 times"),
        ((MANIFEST, "steps", 3, "inputs"), [0], r"it takes \['float32\[1,4,8,8"),
        ((MANIFEST, "compilation", "target"), "gpu", "target 'gpu'; install the back end"),
        ((MANIFEST, "compilation", "aipu_cores_used"), 5, "no emulator board has"),
        ((MANIFEST, "compilation", "aipu_cores_used"), 0, "no emulator board has"),
        ((MANIFEST, "compilation", "input_ranges", "image"), ["a"], "length 2.*input_ranges"),
        ((PROGRAM, "results"), [3], "holds"),
        ((PROGRAM, "inputs", 0, "scale"), 1e-60, "not finite and positive"),
        ((PROGRAM, "inputs", 0, "scale"), 1e300, "not finite and positive"),
        ((PROGRAM, "inputs", 0, "padding", 1), [-1, 3], "padded by zero or more"),
        ((PROGRAM, "outputs", 0, "shape", 3), 2**40, "bytes for one tensor"),
        ((PROGRAM, "inputs", 0, "padding", 1), [9, 9], "which is empty"),
        ((*CONV, "kind"), "lstm", r"'lstm'.*layers\[0\]"),
        ((*CONV, "depthwise"), 1, r"Expected `bool`.*layers\[0\].depthwise"),
        ((*CONV, "window", "stride"), [1, 1], "window has the unknown key 'stride'; did you mean"),
        ((*CONV, "inputs"), [5], "does not exist yet"),
        ((*CONV, "weight", "shape"), [4, 3, 3, 2], "weight must be"),
        ((*CONV, "weight", "dtype"), "float32", "weight must be"),
        ((*CONV, "weight", "offset"), 10**6, "outside the 976 bytes"),
        ((*CONV, "zero_point", "offset"), 0, "follows one that ends"),
        ((*CONV, "formula", "steps"), [{"operation": "exp2", "operands": [0]}] * 300, "registers"),
        ((*CONV, "window", "pads"), [2**20] * 4, "bytes for one tensor"),
        ((*POOL, "window", "strides"), [2, 2**40], "pixels of kernel, stride"),
        ((*POOL, "inputs"), [1, 1], r"layers\[2\]"),
    ],
)
def test_an_entry_that_disagrees_is_named(load, parts, place, value, message):
    reduce(getitem, place[:-1], parts)[place[-1]] = value
    with pytest.raises(FormatError, match=message):
        load(forged(parts))


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (("inputs", 0, "dtype"), "int8", "zero point outside int8"),
        (("inputs", 0, "dtype"), "int32", r"'int32'.*inputs\[0\].dtype"),
        (("outputs", 0, "dtype"), "int8", "needs int8, not int16"),
        (("outputs", 1, "dtype"), "int16", r"holds int16\[1,4,4,2\] NHWC, not int8"),
        (("layers", 0, "formula", "dtype"), "int8", r"layers\[1\].*zero_point must be int8"),
        (("layers", 0, "formula", "dtype"), "float32", r"'float32'.*formula.dtype"),
        (("layers", 0, "bias", "dtype"), "int32", "bias must be int64"),
        (("layers", 2, "weight", "dtype"), "int8", "bias must be int32"),
        (("layers", 4, "formula", "steps", 0, "operands"), [0, 1], "no step 'sqrt' has 2"),
    ],
)
def test_dtypes_that_disagree_are_named(load, place, value, message):
    parts = parts_of(AXM_2)
    reduce(getitem, place[:-1], parts["step0.json"])[place[-1]] = value
    with pytest.raises(FormatError, match=message):
        load(forged(parts))


@pytest.mark.parametrize(
    ("version", "error", "message"),
    [("1.0", FormatError, "its layers need 2.0"), ("3.0", IncompatibleAxeError, "reads 2.0")],
)
def test_a_version_that_does_not_suit_is_named(load, version, error, message):
    parts = parts_of(AXM_2)
    parts[MANIFEST]["schema_version"] = version
    with pytest.raises(error, match=message):
        load(forged(parts))


def test_a_window_that_would_take_for_ever_is_refused(load, parts):
    parts[PROGRAM]["layers"].append(
        {"kind": "max_pool", "name": "", "inputs": [0]}
        | {
            "window": {
                "kernel": [2000] * 2,
                "strides": [1, 1],
                "pads": [1999] * 4,
                "dilations": [1, 1],
            }
        }
    )
    with pytest.raises(FormatError, match="operations under windows"):
        load(forged(parts))


@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_a_formula_has_finite_constants(load, parts, number):
    offset = parts[PROGRAM]["layers"][0]["formula"]["steps"][0]["operands"][1]["offset"]
    parts[WEIGHTS][offset : offset + 4] = np.float32(number).tobytes()
    with pytest.raises(FormatError, match="constant that is not finite"):
        load(forged(parts))


def test_weights_have_no_spare_bytes(load, parts):
    parts[WEIGHTS] += bytes(4)
    with pytest.raises(FormatError, match="uses 976 bytes of weights, not 980"):
        load(forged(parts))


@pytest.mark.parametrize("name", members_of(AXM))
def test_a_missing_member_is_named(load, name):
    with pytest.raises(FormatError, match=f"the member {name} is missing"):
        load(zipped(entry for entry in members_of(AXM).items() if entry[0] != name))


def test_a_later_minor_version_may_add_keys(load, parts):
    parts[MANIFEST]["schema_version"] = "1.7"
    parts[PROGRAM]["layers"][0]["hint"] = 1
    with pytest.warns(UserWarning, match="newer"), pytest.warns(UserWarning, match="'hint'"):
        assert load(forged(parts)).model.name == "every-layer"


def loop(net, x, *conditions):
    body = Network(prefix="body")
    _, going, value = body.input(dtype=np.int64), body.input(dtype=bool), body.input(*IMAGE)
    return net.Loop(*conditions, x, body=body.graph(body.Identity(going), body.Neg(value)))


def foreign(net, x, op_type, domain):
    net.opsets[domain] = 1
    return net.node(op_type, x, domain=domain)


def pool(net, x):
    large = net.Expand(net.ReduceMax(x), [1, 1, 8000, 8000])
    return net.LpPool(large, kernel_shape=[4000, 4000])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net, x: net.ConstantOfShape([2**20, 2**20]), "bytes for one tensor"),
        (lambda net, x: net.Range(0, 2**40, 1), "bytes for one tensor"),
        (lambda net, x: net.Expand(x, [2**30, 3, 8, 8]), "bytes for one tensor"),
        (lambda net, x: net.ConstantOfShape(net.Mul([2**20], [2**20])), "should have been folded"),
        (lambda net, x: net.Add(x, net.Sigmoid(1.0)), "should have been folded"),
        (lambda net, x: loop(net, x, 2**60, ""), "trips through a loop"),
        (lambda net, x: loop(net, x, "", ""), "never ends"),
        (pool, "pooling operations at load"),
        (lambda net, x: foreign(net, x, "EPContext", "com.microsoft"), "could load code"),
        (lambda net, x: foreign(net, x, "PyOp", "ai.onnx.contrib"), "could load code"),
        (lambda net, x: net.NoSuchOperator(x), "NoSuchOperator"),
        (lambda net, x: net.Cast(x, to=TensorProto.INT32), "gives"),
        (lambda net, x: net.Concat(x, x, axis=1), "gives"),
    ],
)
def test_a_host_graph_is_checked_without_being_run(load, parts, build, message):
    net = Network()
    model = net.model(build(net, net.input(*IMAGE)))
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    with pytest.raises(FormatError, match=message):
        load(forged(parts | {PREAMBLE: model}))


def test_a_device_step_takes_no_tensor_of_unknown_size(load, parts):
    net = Network()
    x = net.input(*IMAGE)
    model = net.model(net.Compress(x, net.Cast(net.Reshape(x, [-1]), to=TensorProto.BOOL), axis=3))
    with pytest.raises(FormatError, match=r"not \['float32\[1,3,8,\?\]"):
        load(forged(parts | {PREAMBLE: model}))


def test_a_size_that_onnx_infers_wrongly_is_no_fault():
    net = Network()
    model = net.model(net.Resize(net.input(1, 1, 10, 10), "", [1, 1, 0.7, 0.7]))
    graph = from_onnx(model).graph
    decoded = host.decode(to_onnx(graph).SerializeToString(), "m", [graph.inputs[0].type])
    (expected,) = run_source(model, [np.zeros((1, 1, 10, 10), np.float32)])
    assert decoded.outputs[0].type.dims == expected.shape


def test_an_absurd_opset_is_not_counted_down_from(load, parts):
    parts["step2.onnx"].opset_import[0].version = 2**31 - 1
    x = np.ones(IMAGE, np.float32)
    np.testing.assert_equal(load(forged(parts))(x), op.load(AXM)(x))


@pytest.mark.parametrize(
    "place",
    [
        lambda model: model.graph.initializer.add(),
        lambda model: model.graph.sparse_initializer.add().values,
        lambda model: model.graph.node[0].attribute.add().t,
        lambda model: model.graph.node[0].attribute.add().sparse_tensor.indices,
        lambda model: model.graph.node[0].attribute.add().g.initializer.add(),
        lambda model: model.functions.add().node.add().attribute.add().tensors.add(),
        lambda model: model.functions.add().attribute_proto.add().t,
        lambda model: model.training_info.add().algorithm.initializer.add(),
    ],
)
def test_no_tensor_points_at_another_file(load, parts, place):
    tensor = place(parts[PREAMBLE])
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="model.axm")
    with pytest.raises(FormatError, match="points at weights in another file"):
        load(forged(parts))


@pytest.mark.parametrize(("last", "message"), [("Neg", "ONNX nodes"), ("f0", "call themselves")])
def test_functions_cannot_expand_without_bound(last, message):
    net = Network()
    model = net.model(net.node("f0", net.input(1)))
    for number, callee in enumerate([*(f"f{i}" for i in range(1, 40)), last]):
        calls = [helper.make_node(callee, [a], [b]) for a, b in ("xy", "yz")]
        model.functions.append(helper.make_function("", f"f{number}", ["x"], ["z"], calls, []))
    with pytest.raises(FormatError, match=message):
        parse_onnx(model.SerializeToString(), "model.onnx")


def test_a_declared_shape_does_not_hide_a_large_tensor():
    net = Network()
    model = net.model(net.ReduceSum(large := net.ConstantOfShape([2**40])))
    model.graph.value_info.append(helper.make_tensor_value_info(large, TensorProto.FLOAT, [1]))
    with pytest.raises(FormatError, match="bytes for one tensor"):
        parse_onnx(model.SerializeToString(), "model.onnx")


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([{"op": "letterbox", "width": 2**40, "height": 8}], "from 1 to 16384"),
        ([{"op": "to_image_space", "keypoint_cols": {"range": [4, 2**62, 1]}}], "at most 4096"),
        ([{"op": "load", "file": AXM.name}] * 257, "257 steps that are models"),
    ],
)
def test_a_package_cannot_ask_for_any_amount(load, steps, message):
    parts = parts_of(AXE)
    parts["pipeline.toml"]["steps"] = steps
    with pytest.raises(FormatError, match=message):
        load(forged(parts))
