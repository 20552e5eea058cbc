"""Merges reshapes and transposes, and moves them away from layers so that they meet and cancel.

This is one walk rather than rules, because a view must pass through operators with several
readers, as in SiLU or a residual block, all at once.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeAlias

import numpy as np

from axfuse.ir.graph import Graph, Node, Value
from axfuse.ir.operator import Operator
from axfuse.ir.ops import Binary, Concat, Constant, Reshape, Slice, Spatial, Transpose, Unary
from axfuse.ir.types import Array

ViewStep: TypeAlias = Reshape | Transpose
Shape: TypeAlias = tuple[int, ...]

# Longer runs of views are cut into pieces, which keeps the walk linear.
_LONGEST_VIEW = 6


@dataclass(frozen=True)
class _View:
    """A value as the elements of `base`, rearranged by `steps`."""

    base: Value
    steps: tuple[ViewStep, ...] = ()

    def shapes(self) -> list[Shape]:
        """The shape before each step, and after the last."""
        shapes = [self.base.type.dims]
        for step in self.steps:
            shapes.append(step.output_shape(shapes[-1]))
        return shapes

    def then(self, step: ViewStep) -> "_View":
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

    def inverse(self) -> list[ViewStep]:
        steps = [
            replace(step, order=tuple(np.argsort(step.order).tolist()))
            if isinstance(step, Transpose)
            else replace(step, shape=shape)
            for step, shape in zip(self.steps, self.shapes(), strict=False)
        ]
        return steps[::-1]

    def trace(self, axis: int) -> list[int] | None:
        """Where `axis` is before each step and after the last, unless a step splits or joins it."""
        places, shapes = [axis], self.shapes()
        for step, old, new in reversed(list(zip(self.steps, shapes, shapes[1:], strict=False))):
            at = places[0]
            place = step.order[at] if isinstance(step, Transpose) else _same_axis(old, new, at)
            if place is None:
                return None
            places.insert(0, place)
        return places

    def fitted(self, shape: Shape) -> "_View | None":
        """The view of another base that does the same to each axis, and gives `shape`."""
        shapes = self.shapes()
        unlike = [i for i, size in enumerate(shapes[-1]) if size != shape[i]]
        if self.order:
            shapes[0] = tuple(shape[i] for i in np.argsort(self.order))
        elif unlike:
            if len(unlike) > 1 or not (places := self.trace(unlike[0])):
                return None
            size = shape[unlike[0]]
            shapes = [(*x[:i], size, *x[i + 1 :]) for x, i in zip(shapes, places, strict=True)]
        steps = (
            replace(step, shape=result) if isinstance(step, Reshape) else step
            for step, result in zip(self.steps, shapes[1:], strict=True)
        )
        return _View(Value(self.base.type.with_shape(shapes[0])), tuple(steps))

    @property
    def order(self) -> Shape | None:
        """Where each axis comes from, if the view is one transpose."""
        only = self.steps[0] if len(self.steps) == 1 else None
        return only.order if isinstance(only, Transpose) else None


def _same_axis(old: Shape, new: Shape, axis: int) -> int | None:
    """The axis that a reshape from `old` to `new` turns into `axis`, whole."""
    outer = math.prod(new[:axis])
    found = [i for i, size in enumerate(old) if size == new[axis] and math.prod(old[:i]) == outer]
    return min(found, key=lambda i: abs(i - axis), default=None)


def _keeps_order(step: ViewStep, shape: Shape) -> bool:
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
        self.constants: set[Value] = set()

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
            elif isinstance(operator, Constant):
                self.constants.add(node.output)
        elif not self._sink(node):
            self.nodes.append(node)
            if not self.images.isdisjoint(node.inputs) and len(node.output.type.dims) == 4:
                self.images.add(node.output)

    def _sink(self, node: Node) -> bool:
        """Run the node before its inputs' view instead of after it, if that can be done."""
        views = [self._view(value) for value in node.inputs]
        leads = (view for view in views if view.steps and view.base in self.images)
        lead = max(leads, key=lambda view: view.base.type.size, default=None)
        # A view of a constant would be work at run time that a saved model must not have.
        if lead is None or not self.constants.isdisjoint(node.inputs):
            return False
        shape, undone = node.output.type.dims, []
        if len(shape) != len(lead.shapes()[-1]):
            return False
        for value, view in zip(node.inputs, views, strict=True):
            aligned = (1,) * (len(shape) - len(value.type.dims)) + value.type.dims
            if not (own := lead.fitted(aligned)):
                return False
            undone.append(reduce(_View.then, [Reshape(aligned), *own.inverse()], view))
        after, operator = lead.fitted(shape), _before(lead, node, undone)
        if not after or operator is None:
            return False
        result = self._add(operator, list(map(self._build, undone)), node.output.name)
        self.images.add(result)
        self.aliases[node.output] = self._build(_View(result, after.steps), node.output.name)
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


def _before(lead: _View, node: Node, inputs: list[_View]) -> Operator | None:
    """The operator that does the node's work on `inputs`, on the far side of the `lead` view."""
    operator = node.operator
    if isinstance(operator, Concat | Slice):
        places = lead.trace(operator.axis)
        return replace(operator, axis=places[0]) if places else None
    if lead.order and len(inputs) > 1:
        return operator
    if node.output.type.dims != lead.shapes()[-1]:
        return None
    if isinstance(operator, Binary) and operator.constant is not None:
        constant = _per_channel(operator.constant, lead)
        return None if constant is None else replace(operator, constant=constant)
    return None if any(view.steps for view in inputs) else operator


def _per_channel(constant: Array, view: _View) -> Array | None:
    """An operand of the view as one of its base, where it must vary by channel alone."""
    if constant.size == 1:
        return constant.reshape(())
    spread = np.broadcast_to(constant, view.shapes()[-1])
    for step in view.inverse():
        spread = step(spread)
    channels = spread[0, :, :1, :1]
    return channels.copy() if (spread == channels).all() else None
