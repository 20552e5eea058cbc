"""Runs samples through the float model, and keeps statistics of the tensors that matter."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from axfuse.compiler.calibration.probe import Probe
from axfuse.compiler.calibration.samples import Sample, in_batches
from axfuse.compiler.calibration.statistics import PIXEL_STEPS, Statistics
from axfuse.compiler.quantization.survey import Survey
from axfuse.ir.dialects.pipeline.signature import Signature
from axfuse.ir.errors import CompileError
from axfuse.ir.graph import Graph, Value
from axfuse.ir.support.threads import thread_count
from axfuse.ir.types import Array

# The samples in flight hold their watched tensors, and onnxruntime about as much again.
_BYTES_IN_FLIGHT = 2**29

_Seen: TypeAlias = dict[Value, Statistics]


class Keeper(Protocol):
    """Is offered each sample's inputs, and keeps what later passes need."""

    def offer(self, inputs: list[Array]) -> None: ...


@dataclass(eq=False)
class Calibrated:
    selection: Keeper
    statistics: _Seen = field(default_factory=dict)
    input_ranges: dict[str, list[float]] = field(default_factory=dict)
    """The lowest and highest element of each numeric input of the model."""
    samples: int = 0

    def add(self, inputs: Mapping[str, Array], seen: _Seen) -> None:
        for name, x in inputs.items():
            if x.size and x.dtype.kind in "fiu":
                ends = [float(x.min()), float(x.max()), *self.input_ranges.get(name, ())]
                self.input_ranges[name] = [min(ends), max(ends)]
        self.statistics = {x: self.statistics[x] + seen[x] for x in self.statistics} or seen
        self.selection.offer(list(inputs.values()))
        self.samples += 1


def calibrate(
    graph: Graph,
    entering: Iterable[Value],
    inner: Iterable[Value],
    samples: Iterable[Sample],
    selection: Keeper,
) -> Calibrated:
    """Watch the tensors that enter the device, which may be images, and those inside it."""
    watched = dict.fromkeys(inner, ()) | dict.fromkeys(entering, PIXEL_STEPS)
    observer = _Observer(graph, watched)
    size = sum(4 * value.type.size for value in watched) + 1
    workers = max(1, min(thread_count(), _BYTES_IN_FLIGHT // size))
    calibrated = Calibrated(selection)
    for inputs, seen in _in_order(observer, in_batches(samples, observer.signature), workers):
        calibrated.add(inputs, seen)
    return calibrated


def conduct(survey: Survey, graph: Graph, samples: Iterable[list[Array]]) -> None:
    probe = Probe(graph, survey.watched)
    for inputs in samples:
        survey.add(probe(inputs))


class _Observer:
    def __init__(self, graph: Graph, watched: Mapping[Value, tuple[float, ...]]) -> None:
        self.graph = graph
        self.signature = Signature([x.name for x in graph.inputs], [x.type for x in graph.inputs])
        self.watched, self.probe = watched, Probe(graph, watched)

    def __call__(self, label: str, inputs: list[Array]) -> _Seen:
        try:
            tensors = self.probe(inputs)
        except Exception as error:  # onnxruntime's errors share no narrower base class.
            raise CompileError(f"the float model fails on {label}: {error}") from error
        seen = {value: Statistics.of(x, self.watched[value]) for value, x in tensors.items()}
        for value, statistics in seen.items():
            if not statistics.is_finite:
                source = self.graph.producers.get(value)
                raise CompileError(
                    f"on {label}, {source.label if source else repr(value.name)} overflows or "
                    "gives NaN, which int8 cannot represent; check the sample's range and the "
                    "model's weights, or name the nodes that read it in keep_on_host"
                )
        return seen


def _in_order(
    observer: _Observer, samples: Iterable[Sample], workers: int
) -> Iterator[tuple[dict[str, Array], _Seen]]:
    """Each sample's inputs and what was seen of it. Only a few samples are held at once."""
    running: deque[tuple[list[Array], Future[_Seen]]] = deque()

    def oldest() -> tuple[dict[str, Array], _Seen]:
        inputs, seen = running.popleft()
        return dict(zip(observer.signature.names, inputs, strict=True)), seen.result()

    with ThreadPoolExecutor(workers) as pool:
        for sample in samples:
            inputs = sample.bind(observer.signature)
            running.append((inputs, pool.submit(observer, sample.label, inputs)))
            if len(running) > workers:
                yield oldest()
        while running:
            yield oldest()
