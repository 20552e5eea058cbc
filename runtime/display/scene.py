"""What a window shows, and the interface of what shows it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import cv2

from axfuse.ir.parameters import checked, one_of, whole
from axfuse.ir.types import Array
from axfuse.runtime.results.canvas import legible

Size: TypeAlias = tuple[int, int] | None
"""Width and height. None fills the screen."""

FONT_SIZE = 20

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_ANCHORS_X, _ANCHORS_Y = ("left", "center", "right"), ("top", "center", "bottom")


@dataclass(frozen=True)
class Text:
    """Lines over the picture. The anchors say which of their points lies at `position`."""

    position: str
    text: str
    anchor_x: str = "left"
    anchor_y: str = "top"
    font_size: int = FONT_SIZE
    """A line's height in pixels."""

    def __post_init__(self) -> None:
        checked("position", self.position, _coordinates)
        checked("font_size", self.font_size, whole(4, 1000))
        self._anchors()

    def draw(self, picture: Array) -> None:
        lines = [legible(x) or _spelt_out(x) for x in self.text.splitlines()]
        height, weight = self.font_size, max(round(self.font_size / 20), 1)
        scale, margin = height / 40, height // 5
        place = zip(_coordinates(self.position), picture.shape[1::-1], strict=True)
        x, y = (number * side / 100 if is_share else number for (number, is_share), side in place)
        across, down = self._anchors()
        for row, line in enumerate(lines):
            width = cv2.getTextSize(line, _FONT, scale, weight)[0][0] + 2 * margin
            left, top = round(x - across * width), round(y + (row - down * len(lines)) * height)
            picture[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)] //= 3
            start = left + margin, top + height * 3 // 4
            cv2.putText(picture, line, start, _FONT, scale, (255, 255, 255), weight, cv2.LINE_AA)

    def _anchors(self) -> tuple[float, float]:
        """As shares of the text's width and height."""
        across = checked("anchor_x", self.anchor_x, one_of(*_ANCHORS_X))
        down = checked("anchor_y", self.anchor_y, one_of(*_ANCHORS_Y))
        return _ANCHORS_X.index(across) / 2, _ANCHORS_Y.index(down) / 2


@dataclass(frozen=True)
class Scene:
    picture: Array
    """BGR, with the results drawn on it."""
    results: Any
    texts: Sequence[Text]


class Screen:
    """Where one window's scenes go. This one shows nothing."""

    is_visible = False

    def __init__(self) -> None:
        self.is_closed = False

    def show(self, scene: Scene) -> None:
        """Replace what is shown."""

    def wait(self) -> None:
        """Return when it is closed, or at once if no user can close it."""

    def close(self) -> None:
        self.is_closed = True


def fitted(picture: Array, size: Size) -> Array:
    """A copy, as large as fits into `size` with its proportions kept."""
    height, width = picture.shape[:2]
    zoom = min(size[0] / width, size[1] / height) if size else 1
    # Averaging is slow, and only pays where bilinear would skip pixels.
    method = cv2.INTER_AREA if zoom < 0.5 else cv2.INTER_LINEAR
    extent = max(round(width * zoom), 1), max(round(height * zoom), 1)
    return cv2.resize(picture, extent, interpolation=method)


def _coordinates(position: Any) -> list[tuple[float, bool]]:
    """For x and y: a number, and whether it is in per cent."""
    parts = position.split(",") if isinstance(position, str) else ()
    found = [re.fullmatch(r"\s*(-?\d{1,5}(?:\.\d*)?)\s*(%|px)?\s*", part) for part in parts]
    if len(found) != 2 or None in found:
        raise ValueError('must be like "2%, 8%" or "10px, 40px"')
    return [(float(x[1]), x[2] == "%") for x in found if x]


def _spelt_out(line: str) -> str:
    """Each character that the font lacks becomes a question mark."""
    return "".join(" " if x.isspace() else legible(x) or "?" for x in line)
