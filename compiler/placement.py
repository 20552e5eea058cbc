"""From a source model to the plan of what runs where."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from axfuse.compiler import pipeline
from axfuse.compiler.calibration.samples import Sample, read_example
from axfuse.compiler.config import CompilerConfig
from axfuse.compiler.frontend.blockers import data_dependent
from axfuse.compiler.frontend.importer import SourceModel, import_model, model_inputs
from axfuse.compiler.frontend.pytorch.ending import Ending
from axfuse.compiler.frontend.pytorch.frontend import convert, is_pytorch
from axfuse.compiler.frontend.qdq import carries_scales
from axfuse.ir.dialects.pipeline.signature import Signature
from axfuse.ir.graph import Graph, Node
from axfuse.ir.model import Model
from axfuse.ir.region import flatten
from axfuse.passes.manager import run_passes
from axfuse.passes.partition import DeviceRegion, Partition
from axfuse.passes.target import Target
from axfuse.runtime.backends.registry import get_backend

FirstSample: TypeAlias = Callable[[], Sample | None]


@dataclass(frozen=True, eq=False)
class Placement:
    """What runs on the device, and what on the host. Print it to see each reason."""

    model: Model
    target: Target
    partition: Partition
    prequantized: bool = False
    """Whether the source is a QDQ model, whose scales and weights are kept."""
    ending: Ending | None = None
    """For a PyTorch source, what follows the part that is placed here."""

    @cached_property
    def regions(self) -> Mapping[Node, Graph]:
        """The float graph of each node that goes to the device."""
        nodes = self.partition.graph.nodes
        return {x: x.operator.graph for x in nodes if isinstance(x.operator, DeviceRegion)}

    @property
    def segments(self) -> int:
        return len(self.regions)

    @property
    def device_mac_share(self) -> float:
        return self.partition.device_mac_share

    @cached_property
    def reasons(self) -> Mapping[Node, str]:
        """Why each host node, constants aside, is not on the device."""
        return dict(self.partition.reasons) | data_dependent(self.model.graph)

    def __repr__(self) -> str:
        reasons = self.reasons
        lines = [
            f"{self.model.name or 'The model'}: {_count(self.segments, 'device segment')}, "
            f"{self.device_mac_share:.1%} of the multiply-accumulates on the device"
        ]
        done = 0
        for part in self.partition.graph.nodes:
            nodes = part.operator.parameters()["graph"].nodes
            size = _count(len(nodes), "node")
            if part in self.regions:
                done += 1
                lines.append(f"device segment {done}: {size}")
                continue
            role = "postamble" if done == self.segments else "island" if done else "preamble"
            lines.append(f"{role if self.segments else 'everything'}: {size} on the host")
            lines += [f"  {node.label}: {reasons[node]}" for node in nodes if node in reasons]
        if self.ending and self.ending.sidecar:
            lines += ["sidecar: in PyTorch", *(f"  {line}" for line in self.ending.reasons)]
        return "\n".join(lines)


def place(
    source: SourceModel, config: CompilerConfig, first: FirstSample = lambda: None
) -> Placement:
    """`first` is called for the input sizes that neither the model nor `config` fixes."""
    if is_pytorch(source):
        proto, ending = convert(
            source, config.input_shapes, read_example(config.sample_inputs) or first()
        )
        model = replace(import_model(proto), name=proto.graph.name)
    else:
        model, ending = import_model(source, _input_shapes(source, config, first)), None
    target, is_qdq = get_backend(config.target).target, carries_scales(model.graph)
    graph = run_passes(model.graph, pipeline.placement(config, target, is_qdq))
    flat, _ = flatten(graph)
    return Placement(replace(model, graph=flat), target, Partition(graph), is_qdq, ending)


def _input_shapes(
    source: SourceModel, config: CompilerConfig, first: FirstSample
) -> dict[str, tuple[int, ...]]:
    shapes = {name: tuple(shape) for name, shape in config.input_shapes.items()}
    types = {
        name: declared.with_shape(shapes.get(name, declared.shape))
        for name, declared in model_inputs(source)
    }
    example = read_example(config.sample_inputs)
    if example is None and not all(x.is_static for x in types.values()):
        example = first()
    if example is None:
        return shapes
    fitted = example.bind(Signature(list(types), list(types.values())))
    return {name: x.shape for name, x in zip(types, fitted, strict=True)} | shapes


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
