"""Passes that rewrite a model while it compiles. The file is also a plugin:

    axfuse check model.onnx --plugin examples/model_passes.py --explain
    axfuse compile model.onnx --plugin examples/model_passes.py --images samples -o model.axm

Run as a script, it tests each pass and shows its effect. That needs the `testing` extra:
pip install 'axfuse[testing]'
"""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from axfuse import compiler, ir, passes
from axfuse.ir import ops


def replace_my_swish(graph: gs.Graph) -> None:
    """onnxruntime cannot run the custom operator, so this must come before anything else."""
    for node in graph.nodes:
        if node.op == "MySwish":
            node.op, node.domain = "HardSwish", None


def as_3x3(conv):
    """Its weights in a 3x3 window, if it is a dense 3x3 or 1x1 that keeps the size."""
    half = conv.window.kernel[0] // 2
    if (
        half > 1
        or conv.groups > 1
        or conv.window != ops.Window((2 * half + 1,) * 2, pads=(half,) * 4)
    ):
        return None
    return np.pad(conv.weight, [(0, 0), (0, 0), (1 - half,) * 2, (1 - half,) * 2])


@passes.fusion(ir.Value, [([ops.Conv, ops.Conv], ops.Add), ()], ops.Add)
def merge_repvgg(x, first, second, _inner, _outer):
    """conv(x) + conv(x) + x is one convolution."""
    kernels = [as_3x3(first), as_3x3(second)]
    if any(kernel is None or len(kernel) != x.type.shape[1] for kernel in kernels):
        return passes.Decline("a branch is not a dense 3x3 or 1x1 that keeps the shape")
    weight = sum(kernels)
    weight[:, :, 1, 1] += np.eye(len(weight))
    return ops.Conv(weight, first.bias + second.bias, ops.Window((3, 3), pads=(1, 1, 1, 1)))


@passes.fusion(ops.Onnx("Shrink"))
def soft_shrink(shrink, match):
    """The device has no Shrink, but a continuous one is two Relus."""
    limit, (x,) = shrink.attributes["lambd"], match.inputs
    if shrink.attributes["bias"] != limit:
        return passes.Decline("it jumps at its limits")
    relu = ops.Relu()
    return relu(x - limit) - relu(-x - limit)


ONNX_PASSES = [replace_my_swish]
PASSES = [merge_repvgg, soft_shrink]

# A model can carry a custom operator's meaning as a function, which gives the test its judge.
MY_SWISH = """
<ir_version: 10, opset_import: ["": 17, "my": 1]>
part (float[1, C, H, W] x) => (float[1, C, H, W] y) { y = my.MySwish(x) }
<domain: "my", opset_import: ["": 17]>
MySwish (x) => (y) { gate = HardSigmoid<alpha = 0.16666667>(x)  y = Mul(x, gate) }
"""


def test_passes():
    from axfuse.passes.testing import check_fusion, onnx_graphs

    models = onnx_graphs(2, containing=onnx.parser.parse_model(MY_SWISH))
    check_fusion(onnx_passes=ONNX_PASSES, pipelines=models, atol=1e-3, max_examples=20)
    for rule in PASSES:
        check_fusion(rule, onnx_graphs(2, containing=rule), atol=1e-3, max_examples=60)


def example_model():
    """A layer, MySwish, a RepVGG block, a Shrink, and another layer."""
    graph, random = gs.Graph(opset=17), np.random.default_rng(0)

    def add(op, *inputs, domain=None, **attributes):
        name = f"{op}{len(graph.nodes)}"
        return graph.layer(
            op=op, name=name, domain=domain, inputs=inputs, outputs=[name], attrs=attributes
        )[0]

    def conv(x, side):
        weight = random.normal(0, 0.25 / side, (16, 16, side, side)).astype(np.float32)
        return add("Conv", x, weight, pads=[side // 2] * 4)

    graph.inputs = [gs.Variable("x", np.float32, (1, 16, 32, 32))]
    x = add("MySwish", conv(graph.inputs[0], 3), domain="my")
    x = add("Add", add("Add", conv(x, 3), conv(x, 1)), x)
    graph.outputs = [conv(add("Shrink", x, lambd=0.1, bias=0.1), 3)]
    return graph


if __name__ == "__main__":
    test_passes()
    model = example_model()
    print(compiler.check(model, compiler.CompilerConfig(onnx_passes=ONNX_PASSES)))
    placement = compiler.check(
        model, compiler.CompilerConfig(onnx_passes=ONNX_PASSES, passes=PASSES)
    )
    print(placement, placement.explain(), sep="\n")
