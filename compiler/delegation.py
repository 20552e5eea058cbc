"""Hands each device region to a back end that has a compiler of its own."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from axfuse.compiler.calibration.collect import collect_ranges
from axfuse.compiler.calibration.probe import Probe
from axfuse.compiler.calibration.reservoir import EFFORTS, SampleReservoir
from axfuse.compiler.calibration.samples import Sample
from axfuse.compiler.config import CompilerConfig
from axfuse.compiler.marking import marked, unmarked, widened
from axfuse.compiler.placement import Placement
from axfuse.compiler.report.summary import Report
from axfuse.ir.dialects.device.boundary import Segment, Transfer, add_segment
from axfuse.ir.dialects.device.foreign import ForeignSegment, Label, labels, locate
from axfuse.ir.dialects.onnx.reader import from_onnx
from axfuse.ir.dialects.onnx.writer import to_onnx
from axfuse.ir.errors import CompileError
from axfuse.ir.graph import Builder, Graph, Value
from axfuse.ir.model import Model
from axfuse.ir.types import Array
from axfuse.ir.verifier import verify
from axfuse.passes.partition import gather_host_nodes
from axfuse.runtime.backends.base import Backend, Description
from axfuse.runtime.backends.registry import get_backend
from axfuse.runtime.formats.onnx_files import load_onnx

_Tensors: TypeAlias = list[tuple[str, Value]]
"""Values under the names that the other compiler knows them by."""


def own_compiler(target: str) -> Backend | None:
    """The target's back end, unless it runs the programs that we make."""
    backend = get_backend(target)
    try:
        return backend if backend.has_compiler() else None
    except ImportError as error:
        raise CompileError(str(error)) from error


def delegate(
    placement: Placement, samples: Iterable[Sample], backend: Backend, config: CompilerConfig
) -> tuple[Model, Report]:
    source = placement.model
    entering = [x for region in placement.regions.values() for x in region.inputs]
    options = {
        "model_name": config.model_name or source.name or "model",
        "aipu_cores_used": config.aipu_cores_used,
        "resources_used": config.resources_used,
    }
    with tempfile.TemporaryDirectory() as folder:
        probe = Probe(source.graph, entering)
        spool = _Spool(EFFORTS[config.effort], probe=probe, folder=Path(folder))
        collect_ranges(placement.partition.graph, samples, spool)
        steps = {}
        for node, region in placement.regions.items():
            handed = region if backend.keeps_names else marked(region)
            calibration = _Replay(spool, region.inputs, handed.inputs)
            steps[node] = unmarked(_compile(backend, handed, calibration, options), region)
    # What the back end has cut off joins our own host work, so that fusions see one graph.
    builder, parts = Builder(), placement.partition.graph
    values = {x: builder.input(x.type, x.name) for x in parts.inputs}
    for node in parts.nodes:
        graph = steps.get(node) or node.operator.parameters()["graph"]
        results = builder.inline(graph, *(values[x] for x in node.inputs))
        values.update(zip(node.outputs, results, strict=True))
    flat = builder.finish(*(values[y] for y in parts.outputs))
    device = {node for node in flat.nodes if isinstance(node.operator, Transfer | Segment)}
    graph = gather_host_nodes(flat, device)
    verify(graph)
    model = replace(source, graph=graph, compilation={**source.compilation, **spool.summary})
    return model, Report(
        input_ranges=spool.input_ranges,
        segments=placement.segments,
        device_mac_share=placement.device_mac_share,
    )


@dataclass(eq=False, kw_only=True)
class _Spool(SampleReservoir):
    """Keeps on disk what enters the device, since samples come once and may be many."""

    probe: Probe
    folder: Path
    files: list[Path] = field(default_factory=list)

    def keep(self, inputs: list[Array]) -> None:
        self.files.append(self.folder / f"{len(self.files)}.npz")
        np.savez(self.files[-1], *self.probe(inputs).values())

    def read(self, file: Path, values: Sequence[Value]) -> list[Array]:
        with np.load(file) as stored:
            return [stored[f"arr_{self.probe.watched.index(x)}"] for x in values]


@dataclass(frozen=True, eq=False)
class _Replay(Sequence[Sequence[Array]]):
    """One region's inputs, for each sample."""

    spool: _Spool
    inputs: Sequence[Value]
    handed: Sequence[Value]
    """The same inputs, as the back end gets them."""

    def __len__(self) -> int:
        return len(self.spool.files)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        sample = self.spool.read(self.spool.files[index], self.inputs)
        return list(map(widened, sample, self.handed))


def _compile(
    backend: Backend, region: Graph, calibration: _Replay, options: Mapping[str, Any]
) -> Graph:
    """The graph that takes the region's place: its segment, between any ends that were cut off."""
    try:
        files = backend.compile(region, calibration, options) or {}
        found = backend.describe_files(files)
        segment = ForeignSegment(backend.name, files, tuple(found.inputs), tuple(found.outputs))
        # Postamble kernels get the device's outputs in order, which must follow the model's.
        draft = _connect(region, segment, found)
        outputs = tuple(segment.outputs[i] for i in _order_of_use(draft))
        return _connect(region, replace(segment, outputs=outputs), found)
    except (ValueError, RuntimeError, OSError) as error:
        raise CompileError(f"cannot compile for {backend.name!r}: {error}") from error


def _connect(region: Graph, segment: ForeignSegment, found: Description) -> Graph:
    builder, declared = Builder(), to_onnx(region).graph
    given = [builder.input(x.type) for x in region.inputs]
    tensors = _named((x.name for x in declared.input), given)
    tensors = _through(builder, found.preamble, tensors)
    in_order = found.in_order and found.preamble is not None
    results = add_segment(builder, segment, _pick(labels(segment.inputs), tensors, in_order))
    by_buffer = dict(zip(segment.outputs, results, strict=True))
    tensors = [(info.name, by_buffer[info]) for info in found.outputs]
    tensors = _through(builder, found.postamble, tensors, found.in_order)
    wanted = _named((y.name for y in declared.output), region.outputs)
    return builder.finish(*_pick(_labels(wanted), tensors))


def _through(
    builder: Builder, cut: Path | None, tensors: _Tensors, in_order: bool = False
) -> _Tensors:
    """The results of an ONNX file, and the tensors that pass it by."""
    if cut is None:
        return tensors
    model = from_onnx(load_onnx(cut))
    inputs = _pick(_labels([(x.name, x) for x in model.graph.inputs]), tensors, in_order)
    model.graph.result_types([x.type for x in inputs])
    results = _named(model.output_names, builder.inline(model.graph, *inputs))
    return results + [(name, x) for name, x in tensors if x not in inputs]


def _order_of_use(graph: Graph) -> list[int]:
    """The segment's outputs by number, sorted by the first result that needs each."""
    (segment,) = (node for node in graph.nodes if isinstance(node.operator, Segment))
    numbers = {buffer: i for i, buffer in enumerate(segment.outputs)}
    parts = (graph.between(segment.outputs, [y]) for y in graph.outputs)
    used = (x for part in parts for node in part.nodes for x in node.inputs if x in numbers)
    return [numbers[x] for x in dict.fromkeys((*used, *segment.outputs))]


def _named(names: Iterable[str], values: Iterable[Value]) -> _Tensors:
    return list(zip(names, values, strict=True))


def _labels(tensors: _Tensors) -> list[Label]:
    return [(name, x.type.dims) for name, x in tensors]


def _pick(wanted: Sequence[Label], tensors: _Tensors, in_order: bool = False) -> list[Value]:
    offered = _labels(tensors)
    is_aligned = [shape for _, shape in wanted] == [shape for _, shape in offered]
    if in_order and is_aligned and set(wanted) != set(offered):
        return [x for _, x in tensors]
    return [tensors[place][1] for place in locate(wanted, offered)]
