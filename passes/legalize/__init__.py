"""Rewrites a model's operators into those that the device has."""

from axfuse.passes.legalize import convolutions, movement, norms, products
from axfuse.passes.legalize.attention import fuse_attention
from axfuse.passes.manager import Group, Pass
from axfuse.passes.simplify import SIMPLIFICATIONS
from axfuse.passes.simplify.cleanup import remove_dead_code

LIFTS: list[Pass] = [
    movement.pad_as_movement,
    movement.repeat_as_gather,
    movement.resize_as_taps,
    norms.layer_norm,
    norms.group_norm,
    norms.reduction,
    norms.reciprocal,
    norms.unflatten_softmax,
    products.batch_matmul,
    products.einsum,
    convolutions.unflatten_tokens,
    products.onnx_attention,
    remove_dead_code,
    fuse_attention,
]
"""Opaque nodes that a device can run if it rearranges tensors itself."""

LEGALIZATIONS: list[Pass] = [
    convolutions.matmul_as_conv,
    movement.split_wide_concat,
    # Simplifying cancels the views around the new convolutions, and folds their biases.
    *SIMPLIFICATIONS,
    convolutions.absorb_channels_last_flatten,
    convolutions.absorb_flatten,
    convolutions.ungroup,
]


def legalize(any_layout: bool = True) -> Group:
    return Group("legalize", [*(LIFTS if any_layout else []), *LEGALIZATIONS])
