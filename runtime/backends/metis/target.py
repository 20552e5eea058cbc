"""What Metis runs, after the vendor's table of ONNX operators for opset 17."""

from axfuse.ir import ops
from axfuse.ir.graph import Node
from axfuse.passes.target import Target
from axfuse.runtime.backends.metis import constraints
from axfuse.runtime.backends.metis.legalize import LEGALIZATIONS
from axfuse.runtime.backends.metis.operators import (
    Clip,
    Selu,
    SpatialConcat,
    SteppedChannels,
    YoloAttention,
)


class _Metis(Target):
    def refusal(self, node: Node) -> str | None:
        if reason := super().refusal(node):
            return reason
        if node.output.shape[0] != 1:
            return "the metis back end runs one frame at a time; compile with a batch of 1"
        if isinstance(node.operator, ops.Mul) and len(set(node.inputs)) < len(node.inputs):
            return "Metis cannot multiply a tensor by itself"
        return None


METIS = _Metis(
    name="metis",
    cores=4,
    # The vendor's compiler does its own layout.
    image_channels=1,
    row_alignment=1,
    input_channel_alignment=1,
    output_channel_alignment=1,
    operators={
        ops.Add: constraints.arithmetic,
        ops.AveragePool: constraints.average_pool,
        ops.Concat: constraints.unconstrained,
        ops.Conv: constraints.conv,
        ops.ConvTranspose: constraints.conv_transpose,
        ops.HardSigmoid: constraints.hard_sigmoid,
        ops.HardSwish: constraints.unconstrained,
        ops.LeakyRelu: constraints.unconstrained,
        ops.MaxPool: constraints.unconstrained,
        ops.Mul: constraints.arithmetic,
        ops.Pad: constraints.pad,
        ops.PRelu: constraints.prelu,
        ops.Relu: constraints.unconstrained,
        ops.Resize: constraints.resize,
        ops.Sigmoid: constraints.unconstrained,
        ops.Slice: constraints.slice_,
        ops.Sub: constraints.arithmetic,
        ops.Tanh: constraints.unconstrained,
        # Legalizing makes these only in forms that the vendor takes.
        **dict.fromkeys(
            (Clip, Selu, SpatialConcat, SteppedChannels, YoloAttention), constraints.unconstrained
        ),
    },
    legalizations=LEGALIZATIONS,
)
