"""A placed model as the boxes that a reader wants to see: layers, not single operators."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from axfuse.compiler.placement import Placement
from axfuse.compiler.stages import form_stages, stages_of
from axfuse.ir.dialects.onnx.opaque import Opaque
from axfuse.ir.graph import Node, Value
from axfuse.passes.partition import DeviceRegion


@dataclass(frozen=True, eq=False)
class Box:
    place: str
    """One of "device", "host", "mixed" and "port", which is a model's input or output."""
    title: str
    name: str
    note: str
    """For a single host node, why it is there."""
    inputs: Sequence[Value]
    outputs: Sequence[Value]


def boxes_of(placement: Placement) -> list[Box]:
    """In execution order."""
    graph, names = placement.model.graph, placement.model.output_names
    return [
        *(Box("port", x.name, x.name, "input", (), [x]) for x in graph.inputs),
        *(
            box
            for part in form_stages(placement.partition.graph).nodes
            for box in _inside(part, placement)
        ),
        *(Box("port", n, n, "output", [y], ()) for n, y in zip(names, graph.outputs, strict=True)),
    ]


def condensed(boxes: Sequence[Box], most: int) -> list[Box]:
    """Merges neighbours until `most` are left. Keeping the order keeps the graph free of cycles."""
    runs = [list(run) for _, run in groupby(boxes, lambda box: box.place)]
    if len(boxes) <= most:
        return list(boxes)
    if len(runs) > most // 2:
        runs = [list(boxes)]
    size = math.ceil(len(boxes) / (most - len(runs)))
    return [_merged(run[i : i + size]) for run in runs for i in range(0, len(run), size)]


def _inside(part: Node, placement: Placement) -> Iterator[Box]:
    if isinstance(part.operator, DeviceRegion):
        for stage in stages_of(part.operator.graph):
            first, *rest = map(_kind, stage.graph.nodes)
            note = f"with {', '.join(rest)}" if rest else ""
            yield Box("device", first, stage.name, note, stage.inputs, [stage.output])
        return
    for node in part.operator.parameters()["graph"].nodes:
        if reason := placement.reasons.get(node):
            yield Box("host", _kind(node), node.operator.name, reason, node.inputs, node.outputs)


def _kind(node: Node) -> str:
    operator = node.operator
    return operator.node.op_type if isinstance(operator, Opaque) else type(operator).__name__


def _merged(run: Sequence[Box]) -> Box:
    if len(run) == 1:
        return run[0]
    place, *others = {box.place for box in run}
    outputs = [y for box in run for y in box.outputs]
    inner = set(outputs)
    inputs = [x for box in run for x in box.inputs if x not in inner]
    name = f"{run[0].name} … {run[-1].name}"
    return Box("mixed" if others else place, f"{len(run)} steps", name, "", inputs, outputs)
