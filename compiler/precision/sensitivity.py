"""How much of the outputs' error each rounding causes, from one backward pass for each sample.

Give the outputs a random direction, and take the gradient g. For an error e anywhere in the
network, (g . e)² is then on average the squared error that it causes at the outputs.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from axfuse.compiler.calibration.probe import Probe
from axfuse.compiler.precision.gradients import backpropagate
from axfuse.compiler.quantization.ranges import scales_of
from axfuse.compiler.quantization.transposed import as_blockwise
from axfuse.compiler.report.comparison import Reference
from axfuse.compiler.stages import Stage, all_stages, rounded
from axfuse.ir.dialects.tensor.composite import expanded
from axfuse.ir.dialects.tensor.spatial import ConvTranspose
from axfuse.ir.graph import Graph, Value
from axfuse.ir.region import flatten
from axfuse.ir.types import Array
from axfuse.passes.partition import device_regions
from axfuse.passes.partition.order import downstream

# Chance alone rarely makes a sum of errors this much weaker than its terms.
_CANCELLING = 32


@dataclass(frozen=True, eq=False)
class Blame:
    """Ratios of noise to signal at the outputs, summed over their groups of channels."""

    tensors: Mapping[Value, float]
    weights: Mapping[Value, float]
    """By the result of their stage."""


class Evidence(NamedTuple):
    """The roundings are those of `lowered`. Its twin `calibrated` has the values that name them."""

    calibrated: Graph
    lowered: Graph
    references: Mapping[Value, Reference]
    samples: Sequence[list[Array]]


def blame(evidence: Evidence) -> Blame:
    calibrated, lowered, references, samples = evidence
    flat = expanded(flatten(calibrated)[0])
    flat = flat.between(flat.inputs, references)
    grids = dict(zip(_rounded(calibrated), map(scales_of, _rounded(lowered)), strict=True))
    stages = zip(all_stages(calibrated), all_stages(lowered), strict=True)
    layers = {x.tail.inputs[0]: (x, twin) for x, twin in stages if x.conv}
    first = [node for x in grids for node in flat.readers.get(x, ())]
    behind = downstream(flat, first + [flat.producers[x] for x in layers if x in flat.producers])
    graph = Graph(flat.inputs, tuple(x for x in flat.nodes if x in behind), flat.outputs)
    touched = (x for node in graph.nodes for x in (*node.inputs, *node.outputs))
    probe = Probe(flat, [x for x in dict.fromkeys((*touched, *references)) if _is_real(x)])
    of_tensors, of_weights = defaultdict(list), defaultdict(list)
    random = np.random.default_rng(0)
    for tensors in map(probe, samples):
        seeds = {x: reference.direction(random) for x, reference in references.items()}
        for value, gradient in backpropagate(graph, tensors, seeds):
            if grid := grids.get(value):
                real = tensors[value].transpose(0, 2, 3, 1)
                error = (grid.dequantize(grid.quantize(real)) - real).transpose(0, 3, 1, 2)
                of_tensors[value].append(_effects(gradient, error))
            if value in layers:
                stage, twin = layers[value]
                error = _weight_error(twin, tensors[stage.inputs[0]])
                of_weights[stage.output].append(_effects(gradient, error))
    return Blame(*({x: _power(y) for x, y in found.items()} for found in (of_tensors, of_weights)))


def _rounded(graph: Graph) -> list[Value]:
    return [x for region in device_regions(graph) for x in rounded(region)]


def _is_real(value: Value) -> bool:
    return value.type.dtype == np.float32 and value.type.is_static


def _effects(gradient: Array, error: Array) -> Array:
    """Of each channel. Its pixels may err alike, as in a flat area, so they are added first."""
    with np.errstate(all="ignore"):
        effects = np.einsum("nchw,nchw->nc", gradient, error).astype(np.float64)
    return np.ravel(np.nan_to_num(effects, posinf=1e30, neginf=-1e30))


def _power(effects: Sequence[Array]) -> float:
    """Taking channels as independent is far steadier, and right unless their errors cancel."""
    apart, together = np.square(effects).sum(axis=1), np.square(np.sum(effects, axis=1))
    return float(min(apart.mean(), _CANCELLING * together.mean()))


def _weight_error(stage: Stage, x: Array) -> Array:
    assert stage.head and stage.conv and stage.weights
    with np.errstate(all="ignore"):
        error = stage.weights.error(stage.conv, scales_of(stage.inputs[0]))(x)
    if isinstance(operator := stage.head.operator, ConvTranspose):
        return as_blockwise(operator, *x.shape[1:]).unfolded(error, *stage.output.shape[2:])
    return error
