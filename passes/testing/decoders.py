"""What `check_fusion` needs to hold the tail fusion to any one decoder."""

import math
from collections.abc import Sequence

from hypothesis import strategies as st
from onnx import ModelProto

from axfuse.ir.dialects.onnx.reader import from_onnx
from axfuse.passes.fusions.decode import fuse_tail
from axfuse.passes.fusions.transfers import fuse_depad_dequantize
from axfuse.passes.testing.inputs import seeds
from axfuse.passes.testing.models import with_postamble
from axfuse.passes.testing.network import Network
from axfuse.runtime import op

TAIL_FUSION = (fuse_depad_dequantize, fuse_tail)


@st.composite
def tails(
    draw: st.DrawFn, decoder: op.Decoder, outputs: Sequence[Sequence[int]] | ModelProto
) -> op.Seq:
    """The decoder at several thresholds, behind a device that passes on the tensors it is given.

    `outputs` has the shapes of the model's outputs. Or it is the model's tail, whose inputs are
    the NCHW results of the last convolutions.
    """
    tail = outputs if isinstance(outputs, ModelProto) else _giving(outputs)
    decoder = decoder.snapshot()
    decoder.confidence_threshold = draw(st.sampled_from([0.25, 0.0, 0.001, 0.5, 0.9, 1.0]))
    return op.seq(with_postamble(from_onnx(tail).graph, draw(seeds)), decoder)


def _giving(shapes: Sequence[Sequence[int]]) -> ModelProto:
    """A map is taken as NCHW. Any other output has a device's channels on its last axis."""
    net = Network()

    def output(shape: Sequence[int]) -> str:
        if len(shape) == 4:
            return str(net.Mul(net.input(*shape), 1.0))
        x = net.input(1, shape[-1], math.prod(shape[:-1]), 1)
        return str(net.Reshape(net.Transpose(x, perm=[0, 2, 3, 1]), list(shape)))

    return net.model(*map(output, shapes))
