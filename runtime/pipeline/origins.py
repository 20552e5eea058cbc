"""What has happened to the frame on the way to each value, so that boxes can be mapped back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from axfuse.ir.dialects.pipeline.routing import ItemGetter, NameResults, Pack, Together, Unpack
from axfuse.ir.dialects.pipeline.signature import Bind
from axfuse.ir.dialects.vision.boxes import ToImageSpace
from axfuse.ir.dialects.vision.cropping import CropRoi, WholeFrame
from axfuse.ir.dialects.vision.decoding import Decoder
from axfuse.ir.dialects.vision.geometry import Extent, ImageOperator, Locate
from axfuse.ir.dialects.vision.resizing import Reframing
from axfuse.ir.graph import Builder, Node, Value


@dataclass(frozen=True)
class _Run:
    """Image operators that follow each other, from `source` to `result`."""

    source: Value
    steps: tuple[ImageOperator, ...]
    result: Value

    @property
    def moves(self) -> list[tuple[type, dict[str, object]]]:
        return [(type(x), x.parameters()) for x in self.steps if isinstance(x, Reframing)]


@dataclass(frozen=True)
class Origin:
    runs: tuple[_Run, ...] = ()
    model_size: Extent | None = None
    decoded: bool = False
    keypoint_cols: tuple[int, ...] = ()
    mapped: bool = False
    """Whether `to_image_space` has been applied."""
    frame: Value | None = None
    """The image that boxes refer to, until an image operator begins a run."""
    ambiguous: bool = False
    """Whether branches that reframe the image differently have met."""
    items: tuple["Origin", ...] = ()
    """For a tuple, where each of its items came from."""

    def locate(self, builder: Builder) -> tuple[Value, ...]:
        """Add the nodes that compute the geometry, which is unknown without an image operator."""
        if self.ambiguous:
            raise ValueError(
                "to_image_space follows branches that resize the image differently, and cannot "
                "tell which one its rows come from; put it inside each branch"
            )
        geometry: tuple[Value, ...] = ()
        for run in self._telling:
            size = self.model_size if run is self._telling[-1] else None
            geometry = (builder.add(Locate(run.steps, size), run.source, *geometry),)
        return geometry

    def whole_frame(self, builder: Builder) -> tuple[Value, ...]:
        """Add the node that gives the image which `locate` maps to, if that is known."""
        if not self.runs:
            return (self.frame,) if self.frame else ()
        first = self._telling[0]
        steps = tuple(step for run in self.runs[self.runs.index(first) :] for step in run.steps)
        return (builder.add(WholeFrame(steps), first.source),)

    def measured(self) -> Iterator[Value]:
        """The images that `locate` and `whole_frame` may need."""
        yield from (run.source for run in self._telling)
        if self.frame:
            yield self.frame
        for item in self.items:
            yield from item.measured()

    def renamed(self, new: Mapping[Value, Value]) -> "Origin":
        runs = (
            _Run(new.get(x.source, x.source), x.steps, new.get(x.result, x.result))
            for x in self.runs
        )
        frame = self.frame and new.get(self.frame, self.frame)
        items = tuple(x.renamed(new) for x in self.items)
        return replace(self, runs=tuple(runs), frame=frame, items=items)

    @property
    def _telling(self) -> tuple[_Run, ...]:
        """The runs that move pixels. If none does, the first still tells the frame's size."""
        return tuple(run for run in self.runs if run.moves) or self.runs[:1]


class Origins(dict[Value, Origin]):
    def __missing__(self, value: Value) -> Origin:
        return Origin()

    def of(self, values: Iterable[Value]) -> Origin:
        """The origin of something that is computed from all of these."""
        origins = [self[value] for value in values]
        best = max(origins, key=_relevance, default=Origin())
        rivals = (x for x in origins if _relevance(x) == _relevance(best))
        ambiguous = any(x.ambiguous or _moves(x) != _moves(best) for x in rivals)
        return replace(best, ambiguous=ambiguous, items=())

    def follow(self, node: Node) -> None:
        self.update(dict.fromkeys(node.outputs, self._after(node)))

    def _after(self, node: Node) -> Origin:
        origin, inputs = self.of(node.inputs), tuple(self[value] for value in node.inputs)
        items = inputs[0].items if len(inputs) == 1 else inputs
        match step := node.operator:
            case Pack() | Together() | NameResults():
                return replace(origin, items=inputs)
            case Unpack():
                return replace(origin, items=items)
            case ItemGetter() if items:
                picked: Origin = step.pick(items)
                return picked
            case ImageOperator():
                runs = _extended(origin.runs, node.inputs[0], step, node.outputs[0])
                return Origin(runs, ambiguous=origin.ambiguous)
            case Decoder():
                return replace(origin, decoded=True, keypoint_cols=step.keypoint_cols)
            case ToImageSpace():
                return replace(origin, mapped=True)
            case CropRoi():
                return Origin(frame=node.output)
            case Bind():
                # A model's coordinates are those of its first image.
                first = next((x for x in items if _moves(x)), origin)
                size = image_size(node.outputs) or image_size(node.inputs)
                return Origin(first.runs, size, frame=first.frame, ambiguous=first.ambiguous)
        return origin


def _moves(origin: Origin) -> list[object]:
    return [move for run in origin.runs for move in run.moves]


def _relevance(origin: Origin) -> tuple[bool, ...]:
    """Where branches meet, boxes come from a decoder's, or else from one that moves pixels."""
    clues = origin.decoded, _moves(origin), origin.model_size, origin.runs, origin.frame
    return tuple(map(bool, clues))


def _extended(
    runs: tuple[_Run, ...], source: Value, step: ImageOperator, result: Value
) -> tuple[_Run, ...]:
    if runs and runs[-1].result is source:
        return (*runs[:-1], _Run(runs[-1].source, (*runs[-1].steps, step), result))
    return (*runs, _Run(source, (step,), result))


def image_size(values: Sequence[Value]) -> Extent | None:
    """The width and height of the first value, if it is an image of known size."""
    match values[0].type.shape if values else None:
        case (*_, 1 | 3 | 4, int(height), int(width)) | (*_, int(height), int(width), 1 | 3 | 4):
            return width, height
    return None
