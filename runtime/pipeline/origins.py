"""A forward analysis of which image operators precede each value, for mapping boxes back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from axfuse.ir.dialects.pipeline.routing import (
    Function,
    ItemGetter,
    NameResults,
    Pack,
    Together,
    Unpack,
)
from axfuse.ir.dialects.pipeline.signature import Bind
from axfuse.ir.dialects.vision.boxes import ToImageSpace
from axfuse.ir.dialects.vision.cropping import Cropping
from axfuse.ir.dialects.vision.decoding import Decoder
from axfuse.ir.dialects.vision.frames import WholeFrame
from axfuse.ir.dialects.vision.geometry import Extent, ImageOperator, Locate
from axfuse.ir.dialects.vision.resizing import Reframing
from axfuse.ir.graph import Builder, Node, Value
from axfuse.ir.operator import is_built_in

_Reframings: TypeAlias = tuple[tuple[type, dict[str, object]], ...]
"""Steps that resize or crop, in a form that compares."""


@dataclass(frozen=True)
class _Chain:
    """Consecutive image operators, from `source` to `result`."""

    source: Value
    steps: tuple[ImageOperator, ...]
    result: Value
    reframings: _Reframings


@dataclass(frozen=True)
class Origin:
    chains: tuple[_Chain, ...] = ()
    reframings: _Reframings = ()
    """Those of all the chains. Collecting them at each step would take quadratic time."""
    model_size: Extent | None = None
    decoded: bool = False
    keypoint_cols: tuple[int, ...] = ()
    box_format: str = ""
    """That of its rows, while only built-in operators have followed their decoder."""
    mapped: bool = False
    """Whether `to_image_space` has been applied."""
    frame: Value | None = None
    """The image that boxes refer to, while no image operator has run."""
    geometry: Value | None = None
    """In a loop's body, how its item's model pixels map to `frame`."""
    crop: Value | None = None
    """In a cascade, the crop that it was computed from."""
    ambiguous: bool = False
    """Whether it merges branches that resize or crop the image differently."""
    items: tuple["Origin", ...] = ()
    """For a tuple, where each of its items came from."""
    is_packed: bool = False
    """Whether that tuple stays one argument."""

    def locate(self, builder: Builder) -> tuple[Value, ...]:
        """Add the nodes that compute the geometry, which is unknown without an image operator."""
        if self.ambiguous:
            raise ValueError(
                "to_image_space follows branches that resize the image differently, and cannot "
                "tell which one its rows come from; put it inside each branch"
            )
        geometry: tuple[Value, ...] = ()
        for chain in (chains := self._geometric):
            size = self.model_size if chain is chains[-1] else None
            geometry = (builder.add(Locate(chain.steps, size), chain.source, *geometry),)
        return geometry

    def whole_frame(
        self, builder: Builder, form: type[WholeFrame] = WholeFrame
    ) -> tuple[Value, ...]:
        """Add the node that gives the image which `locate` maps to, if that is known."""
        if not self.chains:
            return (self.frame,) if self.frame else ()
        first = self._geometric[0]
        steps = tuple(step for x in self.chains[self.chains.index(first) :] for step in x.steps)
        return (builder.add(form(steps), first.source),)

    def cropped_from(self, builder: Builder, with_geometry: bool) -> tuple[Value, ...]:
        """The whole frame, and if asked, how the model's pixels map to it."""
        if with_geometry and self.mapped:
            raise ValueError(
                "crop_roi with indices takes rows in the model's pixels; leave out "
                "to_image_space, or the indices"
            )
        frame = self.whole_frame(builder)
        if not with_geometry:
            return frame
        return frame + ((self.geometry,) if self.geometry else self.locate(builder))

    def source_images(self) -> Iterator[Value]:
        """The images that `locate` and `whole_frame` may need."""
        yield from (chain.source for chain in self._geometric)
        yield from filter(None, (self.frame, self.geometry, self.crop))
        for item in self.items:
            yield from item.source_images()

    def renamed(self, new: Mapping[Value, Value]) -> "Origin":
        chains = (
            replace(x, source=new.get(x.source, x.source), result=new.get(x.result, x.result))
            for x in self.chains
        )
        frame, crop = (x and new.get(x, x) for x in (self.frame, self.crop))
        items = tuple(x.renamed(new) for x in self.items)
        return replace(self, chains=tuple(chains), frame=frame, crop=crop, items=items)

    @property
    def _geometric(self) -> tuple[_Chain, ...]:
        """The chains that resize or crop; or else the first, for the frame's size."""
        return tuple(chain for chain in self.chains if chain.reframings) or self.chains[:1]


class Origins(dict[Value, Origin]):
    def __missing__(self, value: Value) -> Origin:
        return Origin()

    def of(self, values: Iterable[Value]) -> Origin:
        """The join: the origin of a value that is computed from all of these."""
        origins = [self[value] for value in values]
        best = max(origins, key=_priority, default=Origin())
        tied = (x for x in origins if _priority(x) == _priority(best))
        ambiguous = any(x.ambiguous or x.reframings != best.reframings for x in tied)
        formats = {x.box_format for x in origins if x.decoded}
        boxes = best.box_format if len(formats) == 1 else ""
        return replace(best, ambiguous=ambiguous, box_format=boxes, items=(), is_packed=False)

    def propagate(self, node: Node) -> None:
        self.update(dict.fromkeys(node.outputs, self._transfer(node)))

    def _transfer(self, node: Node) -> Origin:
        origin, inputs = self.of(node.inputs), tuple(self[value] for value in node.inputs)
        items = inputs[0].items if len(inputs) == 1 else inputs
        match step := node.operator:
            case Pack() if len(inputs) == 1 and not inputs[0].is_packed:
                return replace(origin, items=items, is_packed=True)  # It may be several results.
            case Pack() | Together() | NameResults():
                return replace(origin, items=inputs, is_packed=not isinstance(step, Together))
            case Unpack():
                return replace(origin, items=items)
            case ItemGetter() if items:
                picked = step.pick(items)
                return picked if isinstance(picked, Origin) else replace(origin, items=picked)
            case ImageOperator():
                own = ((type(step), step.parameters()),) if isinstance(step, Reframing) else ()
                chains = _joined(
                    origin.chains, _Chain(node.inputs[0], (step,), node.outputs[0], own)
                )
                if step.rebases:
                    return Origin(chains[-1:], chains[-1].reframings)
                reframings = origin.reframings + own
                return Origin(chains, reframings, crop=origin.crop, ambiguous=origin.ambiguous)
            case Decoder():
                columns, boxes = step.keypoint_cols, step.box_format
                return replace(origin, decoded=True, keypoint_cols=columns, box_format=boxes)
            case ToImageSpace():
                return replace(origin, mapped=True)
            case Cropping():
                return Origin(frame=node.output, crop=node.output)
            case Bind():
                # A model's coordinates are those of its first image.
                first = next((x for x in items if x.reframings), origin)
                size = image_size(node.outputs) or image_size(node.inputs)
                return Origin(
                    first.chains,
                    first.reframings,
                    size,
                    frame=first.frame,
                    crop=first.crop,
                    ambiguous=first.ambiguous,
                )
            case _ if isinstance(step, Function) or not is_built_in(type(step)):
                return replace(origin, box_format="")
        return origin


def _priority(origin: Origin) -> tuple[bool, ...]:
    """At a join, boxes come from the branch with a decoder, or else from one that resizes."""
    criteria = origin.decoded, origin.reframings, origin.model_size, origin.chains, origin.frame
    return tuple(map(bool, criteria))


def _joined(chains: tuple[_Chain, ...], new: _Chain) -> tuple[_Chain, ...]:
    if chains and (last := chains[-1]).result is new.source:
        steps, reframings = last.steps + new.steps, last.reframings + new.reframings
        return (*chains[:-1], _Chain(last.source, steps, new.result, reframings))
    return (*chains, new)


def image_size(values: Sequence[Value]) -> Extent | None:
    """The width and height of the first value, if it is an image of known size."""
    match values[0].type.shape if values else None:
        case (*_, 1 | 3 | 4, int(height), int(width)) | (*_, int(height), int(width), 1 | 3 | 4):
            return width, height
    return None
