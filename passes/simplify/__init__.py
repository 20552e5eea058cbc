"""Rewrites of float graphs that keep their results, up to rounding."""

from axfuse.passes.manager import Group, Pass
from axfuse.passes.simplify import folding, idioms
from axfuse.passes.simplify.cleanup import merge_duplicates, remove_dead_code
from axfuse.passes.simplify.dilation import recover_dilations
from axfuse.passes.simplify.norms import fuse_norms
from axfuse.passes.simplify.views import sink_views

SIMPLIFICATIONS: list[Pass] = [
    # A dead or duplicate reader would stop its input from being folded.
    remove_dead_code,
    merge_duplicates,
    # Sinking brings arithmetic next to its layer, and leaves dead and duplicate views behind.
    sink_views,
    remove_dead_code,
    merge_duplicates,
    folding.fold_into_conv,
    folding.scale_matmul,
    folding.fold_into_biased_matmul,
    folding.fold_pad_into_conv,
    folding.fold_pad_into_max_pool,
    folding.fold_reshape_into_global_pool,
    recover_dilations,
]


simplify = Group(
    "simplify", [idioms.skip_expansions, idioms.skip_softplus_guards, fuse_norms, *SIMPLIFICATIONS]
)
"""Removes the work that no target needs."""
