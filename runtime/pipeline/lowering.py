"""From a pipeline's operators to one graph, with each frame's geometry as a value in it."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from axfuse.ir.graph import Builder, Graph, Value
from axfuse.ir.operator import Operator, Primitive
from axfuse.ir.plumbing import Each, Identity, ItemGetter
from axfuse.ir.signature import Bind
from axfuse.ir.vision.boxes import ToImageSpace
from axfuse.ir.vision.decoding import Decoder
from axfuse.ir.vision.geometry import Extent, ImageOperator, Locate
from axfuse.ir.vision.resizing import Reframing
from axfuse.passes.manager import Pass, run_passes
from axfuse.passes.rewrite import Event

Values: TypeAlias = tuple[Value, ...]


class Composite(Primitive):
    """An operator that lowers to the nodes of its parts."""

    @abstractmethod
    def lower(self, lowering: "Lowering", inputs: Values) -> Values: ...


@dataclass(frozen=True)
class _Run:
    """Image operators that follow each other, from `source` to `result`."""

    source: Value
    steps: tuple[ImageOperator, ...]
    result: Value


@dataclass(frozen=True)
class _Origin:
    """What has happened to the frame on the way to a value."""

    runs: tuple[_Run, ...] = ()
    model_size: Extent | None = None


class Lowering:
    def __init__(self, *, fusing: bool = False) -> None:
        self.fusing = fusing
        """Whether the built-in fusions will run on the whole, so that parts need not run them."""
        self.builder = Builder()
        self.log: list[Event] = []
        self.originals: dict[int, tuple[Operator, Operator]] = {}
        """Each snapshot and the user's own operator, by the snapshot's id."""
        self.policies: dict[int, tuple[Operator, str]] = {}
        """Each operator that a part has fused by itself, and that part's policy, by its id."""
        self._origins: dict[Value, _Origin] = {}

    def add(self, operator: Operator, inputs: Values) -> Values:
        if isinstance(operator, Composite):
            return operator.lower(self, inputs)
        # Routing that is known now takes no step, so it doesn't stand in a fusion's way.
        if type(operator) is Identity:
            return inputs
        if type(operator) is ItemGetter and len(inputs) > 1:
            return (operator.pick(inputs),)
        step, origin = operator.snapshot(), self._origin_of(inputs)
        self.originals[id(step)] = step, operator
        if isinstance(step, ToImageSpace):
            if len(inputs) != 1:
                raise ValueError("to_image_space takes only the rows; choose them with itemgetter")
            inputs += self._geometry(origin.runs)
        if isinstance(step, Decoder) and step.format.needs_grid and not step.input_size:
            step.input_size = origin.model_size
        try:
            outputs = self.builder.node(step, *inputs).outputs
        except TypeError as error:
            raise ValueError(f"{step.kind()} cannot take {len(inputs)} inputs: {error}") from error
        if isinstance(step, ImageOperator):
            origin = _Origin(_extended(origin.runs, inputs[0], step, outputs[0]))
        if isinstance(step, Bind):
            origin = replace(origin, model_size=image_size(outputs) or image_size(inputs))
        self._origins.update(dict.fromkeys(outputs, origin))
        return outputs

    def inline(self, graph: Graph, inputs: Values) -> Values:
        outputs = self.builder.inline(graph, *inputs)
        self._origins.update(dict.fromkeys(outputs, self._origin_of(inputs)))
        return outputs

    def optimize(self, first: int, outputs: Values, passes: Sequence[Pass]) -> Values:
        """Run passes on the nodes from number `first` on, which give `outputs`."""
        nodes = tuple(self.builder.nodes[first:])
        made = {value for node in nodes for value in node.outputs}
        inputs = dict.fromkeys(
            x for x in (*(x for node in nodes for x in node.inputs), *outputs) if x not in made
        )
        # A later to_image_space will measure the images at which runs begin.
        runs = self._origin_of(outputs).runs
        sources = tuple(run.source for run in _telling(runs) if run.source in made)
        part = Graph(tuple(inputs), nodes, outputs + sources)
        optimized = self.run_passes(part, passes)
        del self.builder.nodes[first:]
        results = self.builder.inline(optimized, *part.inputs)
        moved = dict(zip(part.outputs, results, strict=True))
        for old in outputs:
            origin = self._origin_of((old,))
            runs = tuple(
                _Run(moved.get(r.source, r.source), r.steps, moved.get(r.result, r.result))
                for r in origin.runs
            )
            self._origins[moved[old]] = replace(origin, runs=runs)
        return results[: len(outputs)]

    def assign_policy(self, first: int, policy: str) -> None:
        """To the nodes from number `first` on, and to the bodies of their loops."""
        pending = self.builder.nodes[first:]
        while pending:
            step = pending.pop().operator
            self.policies[id(step)] = step, policy
            if isinstance(step, Each):
                pending += step.body.nodes

    def run_passes(self, graph: Graph, passes: Sequence[Pass]) -> Graph:
        """Run passes on a graph, and on the bodies of its loops."""
        graph = run_passes(graph, passes, self.log)
        nodes = tuple(
            replace(node, operator=replace(step, body=self.run_passes(step.body, passes)))
            if isinstance(step := node.operator, Each)
            else node
            for node in graph.nodes
        )
        return replace(graph, nodes=nodes)

    def subgraph(self, lower: Callable[["Lowering", Values], Values]) -> Graph:
        """The graph that `lower` builds on one input of its own."""
        inner = copy.copy(self)
        inner.builder = Builder()
        return inner.builder.finish(*lower(inner, (inner.builder.input(),)))

    def _origin_of(self, values: Values) -> _Origin:
        origins = [self._origins.get(value, _Origin()) for value in values]
        return next((origin for origin in origins if origin != _Origin()), _Origin())

    def _geometry(self, runs: tuple[_Run, ...]) -> Values:
        geometry: Values = ()
        for run in _telling(runs):
            geometry = (self.builder.add(Locate(run.steps), run.source, *geometry),)
        return geometry


def _extended(
    runs: tuple[_Run, ...], source: Value, step: ImageOperator, result: Value
) -> tuple[_Run, ...]:
    if runs and runs[-1].result is source:
        return (*runs[:-1], _Run(runs[-1].source, (*runs[-1].steps, step), result))
    return (*runs, _Run(source, (step,), result))


def _telling(runs: tuple[_Run, ...]) -> tuple[_Run, ...]:
    """The runs that move pixels. If none does, the first still tells the frame's size."""
    moving = tuple(run for run in runs if any(isinstance(x, Reframing) for x in run.steps))
    return moving or runs[:1]


def image_size(values: Values) -> Extent | None:
    """The width and height of the first value, if it is an image of known size."""
    match values[0].type.shape if values else None:
        case (*_, 1 | 3 | 4, int(height), int(width)) | (*_, int(height), int(width), 1 | 3 | 4):
            return width, height
    return None
