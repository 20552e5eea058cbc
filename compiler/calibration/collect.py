"""The passes that run samples through the float model, and record what they show."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits

from axfuse.compiler.calibration.covariance import PatchCovariance
from axfuse.compiler.calibration.distribution import Distribution
from axfuse.compiler.calibration.probe import Probe, in_order
from axfuse.compiler.calibration.reservoir import SampleReservoir
from axfuse.compiler.calibration.samples import Sample, in_batches
from axfuse.compiler.calibration.statistics import PIXEL_STEPS, Statistics
from axfuse.compiler.calibration.types import CalibratedType, calibrated, statistics
from axfuse.compiler.stages import all_stages, map_stages, rounded
from axfuse.ir.dialects.pipeline.signature import Signature
from axfuse.ir.errors import CompileError
from axfuse.ir.graph import Graph, Value
from axfuse.ir.region import flatten, retyped
from axfuse.ir.support.threads import process_lock
from axfuse.ir.types import Array
from axfuse.passes.partition import device_regions

_Seen: TypeAlias = dict[Value, Statistics]

_blas_lock = process_lock()
"""The limit is the whole process's, so compiles that overlap would restore each other's."""


def collect_ranges(graph: Graph, samples: Iterable[Sample], reservoir: SampleReservoir) -> Graph:
    """Gives a `CalibratedType` to what enters the device, and to what enters or leaves a tail."""
    inner = [x for y in all_stages(graph) for x in (*y.inputs, *y.tail.inputs, y.output)]
    entering = [x for region in device_regions(graph) for x in region.inputs]
    watched = dict.fromkeys(inner, ()) | dict.fromkeys(entering, PIXEL_STEPS)
    observer = _Observer(graph, watched)
    signature = observer.signature
    total: _Seen = {}
    bound = ((x.label, x.bind(signature)) for x in in_batches(samples, signature))
    for inputs, seen in in_order(observer, bound, observer.probe.bytes):
        if reservoir.offer(inputs):
            total = {x: total[x] + seen[x] for x in total} or seen
    types = {x: CalibratedType(**vars(x.type), statistics=seen) for x, seen in total.items()}
    return retyped(graph, types)


def collect_distributions(graph: Graph, reservoir: SampleReservoir) -> Graph:
    """Adds histograms to the types, and covariances to the stages. Both need the ranges first."""
    stages, random = all_stages(graph), np.random.default_rng(0)
    results = list(dict.fromkeys(x for region in device_regions(graph) for x in rounded(region)))
    distributions = {x: Distribution(statistics(x)) for x in results}
    covariances = {
        stage.graph: PatchCovariance(stage.conv, statistics(stage.inputs[0]))
        for stage in stages
        if stage.conv
    }
    probe = Probe(graph, [*results, *(body.inputs[0] for body in covariances)])
    # BLAS's own threads would spin on the cores that run the next samples.
    with _blas_lock(), threadpool_limits(1, "blas"):
        for tensors in probe.each(reservoir.samples):
            for value, distribution in distributions.items():
                distribution.add(tensors[value], random)
            for body, covariance in covariances.items():
                covariance.add(tensors[body.inputs[0]], random)
    graph = map_stages(graph, lambda x: replace(x, covariance=covariances.get(x.graph)))
    types = {x: replace(calibrated(x), distribution=found) for x, found in distributions.items()}
    return retyped(graph, types)


class _Observer:
    def __init__(self, graph: Graph, watched: Mapping[Value, tuple[float, ...]]) -> None:
        self.graph = graph
        self.signature = Signature([x.name for x in graph.inputs], [x.type for x in graph.inputs])
        self.watched, self.probe = watched, Probe(graph, watched)

    def __call__(self, sample: tuple[str, list[Array]]) -> tuple[dict[str, Array], _Seen]:
        """The inputs by name, and what was seen of them."""
        label, inputs = sample
        try:
            tensors = self.probe(inputs)
        except Exception as error:  # onnxruntime's errors share no narrower base class.
            raise CompileError(f"the float model fails on {label}: {error}") from error
        seen = {value: Statistics.of(x, self.watched[value]) for value, x in tensors.items()}
        for value, found in seen.items():
            if not found.is_finite:
                source = flatten(self.graph)[0].producers.get(value)
                raise CompileError(
                    f"on {label}, {source.label if source else repr(value.name)} overflows or "
                    "gives NaN, which int8 cannot represent; check the sample's range and the "
                    "model's weights, or name the nodes that read it in keep_on_host"
                )
        return dict(zip(self.signature.names, inputs, strict=True)), seen
