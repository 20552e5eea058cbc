"""Rounds weights so that their errors cancel in the layer's result."""

import numpy as np

from axfuse.compiler.calibration.covariance import PatchCovariance
from axfuse.ir.types import Array

# How many steps a weight may move to make up for others.
STRAY = 4
# The share of each element's variance that is taken to be independent, however the samples look.
_DAMPING = 0.01
# Errors are handed on for this many elements at once, as one matrix product.
_PANEL = 32
_COVARIANCES_AT_ONCE = 2**20


def compensated(exact: Array, patches: PatchCovariance, input_scale: Array) -> Array:
    """int8 weights whose errors cancel where their inputs vary together."""
    outputs, height, width, depth = exact.shape
    by_channel = exact.transpose(3, 1, 2, 0).reshape(depth, height * width, outputs)
    depthwise = depth < input_scale.size
    weights = patches.blocks.split(by_channel.T if depthwise else by_channel)
    count, size, _ = weights.shape
    rounded, step = np.empty(weights.shape, np.int8), max(1, _COVARIANCES_AT_ONCE // size**2)
    for blocks in (slice(start, start + step) for start in range(0, count, step)):
        covariance = patches.covariance(input_scale, blocks)
        diagonal = np.einsum("bii->bi", covariance)
        # Few patches show correlations by chance. The input's own rounding adds 1/12.
        diagonal += diagonal * (_DAMPING + 0.1 * size / patches.count) + 1 / 12
        rounded[blocks] = _round_in_turn(weights[blocks], covariance)
    kernels = rounded.reshape(-1, height, width, weights.shape[2])
    return kernels if depthwise else kernels[:depth].transpose(3, 1, 2, 0)


def _round_in_turn(weights: Array, covariance: Array) -> Array:
    """GPTQ (Frantar et al., 2022) on (blocks, elements, outputs), the liveliest input first.

    With covariance = L L', the result's error is the sum over j of (L[j:, j] . errors[j:])^2.
    Going from the last element to the first, each weight can cancel its own term, up to rounding.
    """
    order = np.argsort(np.einsum("bii->bi", covariance), axis=1, kind="stable")
    block = np.arange(len(order))[:, None]
    factor = np.linalg.cholesky(covariance[block[..., None], order[..., None], order[:, None]])
    shares = np.ascontiguousarray(factor.swapaxes(1, 2)) / np.einsum("bii->bi", factor)[..., None]
    exact = weights[block, order]
    errors = np.zeros_like(exact)
    for stop in range(exact.shape[1], 0, -_PANEL):
        start = max(stop - _PANEL, 0)
        earlier = shares[:, start:stop, stop:] @ errors[:, stop:]
        for j in reversed(range(start, stop)):
            owed = (shares[:, j, None, j + 1 : stop] @ errors[:, j + 1 : stop])[:, 0]
            owed += earlier[:, j - start]
            wanted = exact[:, j] - np.minimum(np.maximum(owed, 1 - STRAY), STRAY - 1)
            errors[:, j] = np.minimum(np.maximum(np.rint(wanted), -127), 127) - exact[:, j]
    rounded = np.empty_like(exact)
    rounded[block, order] = np.rint(exact + errors)
    return rounded
