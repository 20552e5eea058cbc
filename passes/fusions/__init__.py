"""The fusions that `optimized()` applies. They are written as users write theirs."""

from axfuse.passes.fusions.decode import fuse_classifier, fuse_softmax_top_k, fuse_tail
from axfuse.passes.fusions.passthrough import route_anchors_through_postamble
from axfuse.passes.fusions.preprocess import chain_image_steps, fuse_head, fuse_head_with_preamble
from axfuse.passes.fusions.transfers import (
    drop_unused_outputs,
    fuse_depad_dequantize,
    fuse_quantize_pad,
    fuse_repad,
)

BUILT_IN = (
    # First, since an unused reader of a value would keep rules from absorbing it.
    drop_unused_outputs,
    route_anchors_through_postamble,
    # These four only group steps, so that the rules below have short patterns.
    chain_image_steps,
    fuse_quantize_pad,
    fuse_depad_dequantize,
    fuse_softmax_top_k,
    fuse_repad,
    fuse_head,
    fuse_head_with_preamble,
    fuse_tail,
    fuse_classifier,
)
