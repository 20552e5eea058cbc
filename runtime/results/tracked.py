"""What a tracker hands back."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from axfuse.ir.dialects.vision.coordinates import BBox
from axfuse.runtime.results.canvas import Canvas, Colour, class_colour
from axfuse.runtime.results.objects import Located, Names


class TrackedObjectState(IntEnum):
    new = 0
    """Seen too few times to be sure of."""
    tracked = 1
    lost = 2
    """Not seen in this frame, but kept."""
    removed = 3


_OPACITIES = (0.7, 1.0, 0.4, 0.2)


@dataclass
class TrackedObject(Located):
    track_id: int
    predicted_bbox: BBox
    """The Kalman filter's estimate."""
    state: TrackedObjectState
    tracked: Any
    """The result that it matched last."""
    latest_det_id: int = -1
    """That result's position in this frame's list, or -1."""

    @property
    def bbox(self) -> BBox:
        return self.predicted_bbox

    @property
    def class_id(self) -> Any:
        return self.tracked.class_id

    @property
    def score(self) -> Any:
        return self.tracked.score

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        track = {"track_id": self.track_id, "state": self.state.name}
        return {**self.tracked.to_dict(names), **super().to_dict(names), **track}

    def _titled(self, label: str) -> str:
        return f"#{self.track_id} {label}"

    @property
    def _colour(self) -> Colour:
        return class_colour(self.track_id)

    def _paint(self, canvas: Canvas, names: Names) -> Canvas:
        with canvas.faded(_OPACITIES[self.state]):
            return super()._paint(canvas, names)

    def _paint_detail(self, canvas: Canvas, colour: Colour) -> None:
        if self.latest_det_id >= 0:  # A lost track's pose or mask is out of date.
            self.tracked._paint_detail(canvas, colour)
