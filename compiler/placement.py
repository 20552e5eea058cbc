"""From a source model to the plan of what runs where."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from axfuse.compiler import pipeline
from axfuse.compiler.calibration.samples import Sample, read_example
from axfuse.compiler.config import CompilerConfig
from axfuse.compiler.frontend.blockers import data_dependent
from axfuse.compiler.frontend.importer import OnnxSource, SourceModel, open_source
from axfuse.compiler.frontend.pytorch.ending import Ending
from axfuse.compiler.frontend.pytorch.frontend import convert, is_pytorch
from axfuse.compiler.frontend.qdq import carries_scales
from axfuse.compiler.runner import PassRunner
from axfuse.ir.dialects.pipeline.signature import Signature
from axfuse.ir.errors import CompileError
from axfuse.ir.graph import Graph, Node
from axfuse.ir.model import Model
from axfuse.ir.region import flatten
from axfuse.passes.misses import wrong_stage
from axfuse.passes.partition import DeviceRegion, Partition, matching
from axfuse.passes.rewrite import Event
from axfuse.passes.rule import Rule
from axfuse.passes.target import Target
from axfuse.runtime.backends.registry import get_backend

FirstSample: TypeAlias = Callable[[], Sample | None]


@dataclass(frozen=True, eq=False)
class Placement:
    """What runs on the device, and what on the host. Print it to see each reason."""

    model: Model
    target: Target
    partition: Partition
    runner: PassRunner
    config: CompilerConfig
    legalized: Graph
    """What was partitioned."""
    prequantized: bool = False
    """Whether the source is a QDQ model, whose scales and weights are kept."""
    ending: Ending | None = None
    """For a PyTorch source, what follows the part that is placed here."""
    evicted: Mapping[str, str] = field(default_factory=dict)
    """The nodes that calibration has sent to the host, by name, each with its reason."""

    def without(self, evicted: Mapping[str, str]) -> "Placement":
        evicted = {**evicted, **self.evicted}
        passes = pipeline.placement(self.config, self.target, evicted)
        graph = self.runner.run(self.legalized, passes)
        model = replace(self.model, graph=flatten(graph)[0])
        return replace(self, model=model, partition=Partition(graph), evicted=evicted)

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

    def explain(self) -> str:
        """Each rule that fired or declined, and the nearest miss of yours that never matched."""
        return "\n".join(dict.fromkeys(map(str, self.runner.log))) or "no rule matched"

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
    ending: Ending | None
    if is_pytorch(source):
        example = read_example(config.sample_inputs) or first()
        proto, ending = convert(source, config.input_shapes, example, config.input_values)
        opened = replace(open_source(proto, config), name=proto.graph.name)
        if ending and ending.sidecar and (config.outputs or config.input_values):
            raise CompileError(
                "outputs and input_values cannot change a model that ends in PyTorch; "
                "change the module instead"
            )
        model, ending = opened.imported({}), None if config.outputs else ending
    else:
        opened = open_source(source, config)
        model, ending = opened.imported(_input_shapes(opened, config, first)), None
    if pins := {name: value.tolist() for name, value in config.input_values.items()}:
        model = replace(model, compilation={"input_values": pins})
    target, is_qdq = get_backend(config.target).target, carries_scales(model.graph)
    if is_qdq:  # It has scales only for the layers that its own quantizer knew.
        target = replace(target, any_layout=False)
    runner = PassRunner(Path(config.dump_ir) if config.dump_ir else None, [*opened.log])
    for rule in (x for x in config.passes if isinstance(x, Rule)):
        if reason := wrong_stage(rule.pattern):
            runner.log.append(event := Event(rule.name, "", reason))
            warnings.warn(str(event), stacklevel=3)
    runner.dump("import", model.graph)
    passes = pipeline.legalization(config, target, is_qdq, runner.log)
    legalized = runner.run(model.graph, passes, logged=True)
    parts = Partition(runner.run(legalized, pipeline.placement(config, target, {}), logged=True))
    model = replace(model, graph=flatten(parts.graph)[0])
    _check_precisions(config, parts, is_qdq)
    return Placement(model, target, parts, runner, config, legalized, is_qdq, ending)


def _check_precisions(config: CompilerConfig, parts: Partition, is_qdq: bool) -> None:
    if is_qdq and (setting := config.widening_setting):
        raise CompileError(
            f"{setting} cannot apply to a QDQ model, whose int8 scales and weights are kept; "
            "compile the float model instead"
        )
    on_device = {node.operator.name for node in parts.device_nodes}
    names = on_device | {node.operator.name for node, _ in parts.reasons}
    for pattern in config.precision_overrides:
        if not on_device & matching(names, [pattern], "precision_overrides"):
            warnings.warn(
                f"precision_overrides: {pattern!r} has no effect, since its nodes run in float "
                "on the host",
                stacklevel=4,
            )


def _input_shapes(
    source: OnnxSource, config: CompilerConfig, first: FirstSample
) -> dict[str, tuple[int, ...]]:
    shapes = {name: tuple(shape) for name, shape in config.input_shapes.items()}
    types = {
        name: declared.with_shape(shapes.get(name, declared.shape))
        for name, declared in source.inputs.items()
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
