"""The pass that rounds every layer's weights."""

from collections.abc import Hashable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from axfuse.compiler.calibration.types import statistics
from axfuse.compiler.quantization.ranges import scales_of
from axfuse.compiler.quantization.weights import Weights, kept_weights, quantize_weights
from axfuse.compiler.stages import Stage, map_stages
from axfuse.ir.dialects.tensor.spatial import Conv
from axfuse.ir.graph import Graph

Rounded: TypeAlias = dict[Hashable, Weights]
"""Earlier results, since a search changes few layers from one attempt to the next."""


def round_weights(graph: Graph, earlier: Rounded, are_integers: bool, is_thrifty: bool) -> Graph:
    """Gives each stage with a convolution its `weights`. A QDQ model's are integers already."""

    def rounded(stage: Stage) -> Stage:
        if not stage.conv:
            return stage
        x = scales_of(stage.inputs[0])
        if are_integers:
            return replace(stage, weights=kept_weights(stage.conv, x))
        if (key := (stage.covariance, x, stage.weight_dtype)) not in earlier:
            earlier[key] = _fitted(stage, stage.conv, is_thrifty)
        return replace(stage, weights=earlier[key])

    return map_stages(graph, rounded)


def _fitted(stage: Stage, conv: Conv, is_thrifty: bool) -> Weights:
    assert stage.covariance
    x, inside = stage.inputs[0], np.empty(conv.window.kernel)
    for i, j, tap in conv.window.taps(np.ones((1, *x.shape[2:], 1))):
        inside[i, j] = tap.mean()
    mean = inside[..., None] * statistics(x).mean
    return quantize_weights(
        conv, scales_of(x), stage.weight_dtype, mean, stage.covariance, is_thrifty
    )
