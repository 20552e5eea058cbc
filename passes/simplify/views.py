"""Merges reshapes and transposes, and moves them away from layers so that they meet and cancel.

This is one walk rather than rules, because a view must pass through operators with several
readers, as in SiLU or a residual block, all at once.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeAlias

import numpy as np

from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.operator import Operator
from axfuse.ir.tensor.movement import Concat, Reshape, Slice, Transpose
from axfuse.ir.tensor.pointwise import Binary, Unary
from axfuse.ir.tensor.spatial import Spatial
from axfuse.ir.types import Array

Step: TypeAlias = Reshape | Transpose
Shape: TypeAlias = tuple[int, ...]

# Longer runs of views are cut into pieces, which keeps the walk linear.
_LONGEST_VIEW = 6


@dataclass(frozen=True)
class _View:
    """A value as the elements of `base`, rearranged by `steps`."""

    base: Value
    steps: tuple[Step, ...] = ()

    def shapes(self) -> list[Shape]:
        """The shape before each step, and after the last."""
        shapes = [self.base.type.dims]
        for step in self.steps:
            shapes.append(step.output_shape(shapes[-1]))
        return shapes

    def then(self, step: Step) -> "_View":
        """This view and one more step, merged with the last steps where it can be."""
        steps, shapes = list(self.steps), self.shapes()
        result = step.output_shape(shapes[-1])
        while steps:
            last = steps[-1]
            if isinstance(last, Transpose) and isinstance(step, Transpose):
                step = replace(last, order=tuple(last.order[axis] for axis in step.order))
            elif _keeps_order(last, shapes[-2]) and _keeps_order(step, shapes[-1]):
                step = Reshape(result, name=last.name)
            else:
                break
            del steps[-1], shapes[-1]
        if result != shapes[-1] or not _keeps_order(step, shapes[-1]):
            steps.append(step)
        return _View(self.base, tuple(steps))

    def inverse(self) -> list[Step]:
        steps = [
            replace(step, order=tuple(np.argsort(step.order).tolist()))
            if isinstance(step, Transpose)
            else replace(step, shape=shape)
            for step, shape in zip(self.steps, self.shapes(), strict=False)
        ]
        return steps[::-1]

    @property
    def order(self) -> Shape | None:
        """Where each axis comes from, if the view is one transpose."""
        only = self.steps[0] if len(self.steps) == 1 else None
        return only.order if isinstance(only, Transpose) else None


def _keeps_order(step: Step, shape: Shape) -> bool:
    """A transpose that moves only axes of size 1 is a reshape."""
    long_axes = [i for i in step.order if shape[i] > 1] if isinstance(step, Transpose) else []
    return long_axes == sorted(long_axes)


def sink_views(graph: Graph) -> Graph:
    """Every view is rebuilt from its base, so the old ones are left as dead code."""
    sinker = _Sinker()
    for node in graph.nodes:
        sinker.visit(node.reading(sinker.aliases))
    outputs = tuple(sinker.aliases.get(value, value) for value in graph.outputs)
    return Graph(graph.inputs, tuple(sinker.nodes), outputs)


class _Sinker:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.aliases: dict[Value, Value] = {}
        self.views: dict[Value, _View] = {}
        self.images: set[Value] = set()
        """Values in the layers' own layout. Only their views sink, which fixes the direction."""

    def visit(self, node: Node) -> None:
        operator = node.operator
        if not all(value.type.is_static for value in (*node.inputs, *node.outputs)):
            self.nodes.append(node)
        elif isinstance(operator, Reshape | Transpose):
            view = self._view(node.inputs[0]).then(operator)
            self.aliases[node.output] = self._build(view, node.output.name)
        elif not isinstance(operator, Unary | Binary | Concat | Slice):
            self.nodes.append(node)
            if isinstance(operator, Spatial):
                self.images.add(node.output)
        elif not self._sink(node):
            self.nodes.append(node)
            if not self.images.isdisjoint(node.inputs) and len(node.output.type.dims) == 4:
                self.images.add(node.output)

    def _sink(self, node: Node) -> bool:
        """Run the node before its inputs' view instead of after it, if that can be done."""
        views = [self._view(value) for value in node.inputs]
        lead = next((view for view in views if view.steps and view.base in self.images), None)
        if lead is None or (operator := _before(lead, node, views)) is None:
            return False
        rank = len(node.output.type.dims)
        inputs = []
        for value, view in zip(node.inputs, views, strict=True):
            aligned = Reshape((1,) * (rank - len(value.type.dims)) + value.type.dims)
            inputs.append(self._build(reduce(_View.then, [aligned, *lead.inverse()], view)))
        result = self._add(operator, inputs, node.output.name)
        self.images.add(result)
        self.aliases[node.output] = self._build(_View(result, lead.steps), node.output.name)
        return True

    def _view(self, value: Value) -> _View:
        return self.views.get(value, _View(value))

    def _build(self, view: _View, name: str = "") -> Value:
        value = view.base
        for step in view.steps:
            value = self._add(step, [value], name)
        if 0 < len(view.steps) < _LONGEST_VIEW:
            self.views[value] = view
        return value

    def _add(self, operator: Operator, inputs: list[Value], name: str) -> Value:
        (type,) = operator.infer(*(value.type for value in inputs))
        self.nodes.append(Node(operator, tuple(inputs), (Value(type, name),)))
        return self.nodes[-1].output


def _before(lead: _View, node: Node, views: list[_View]) -> Operator | None:
    """The operator that does the node's work on the far side of the `lead` view."""
    operator, shape = node.operator, node.output.type.dims
    if isinstance(operator, Concat | Slice):
        return replace(operator, axis=lead.order[operator.axis]) if lead.order else None
    if lead.order and len(shape) == len(lead.order) and len(views) > 1:
        return operator
    if shape != lead.shapes()[-1]:
        return None
    if isinstance(operator, Binary) and operator.constant is not None:
        constant = _per_channel(operator.constant, lead)
        return None if constant is None else replace(operator, constant=constant)
    alike = all(view.shapes() == lead.shapes() and _orders(view) == _orders(lead) for view in views)
    return operator if alike else None


def _orders(view: _View) -> list[Shape]:
    return [step.order if isinstance(step, Transpose) else () for step in view.steps]


def _per_channel(constant: Array, view: _View) -> Array | None:
    """An operand of the view as one of its base, where it must vary by channel alone."""
    if constant.size == 1:
        return constant.reshape(())
    spread = np.broadcast_to(constant, view.shapes()[-1])
    for step in view.inverse():
        spread = step(spread)
    channels = spread[0, :, :1, :1]
    return channels.copy() if (spread == channels).all() else None
