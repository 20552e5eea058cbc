"""A window: a frame, its results, and text that stays over later frames."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from axfuse.ir.dialects.vision.image import Image, as_image
from axfuse.ir.parameters import checked, whole
from axfuse.ir.types import TensorType
from axfuse.runtime.display.scene import FONT_SIZE, Scene, Screen, Size, Text, fitted
from axfuse.runtime.results.canvas import LABEL_FORMAT
from axfuse.runtime.results.drawing import draw_results
from axfuse.runtime.results.objects import Located, Result

_USUAL_ORDER = {1: "GRAY", 3: "BGR", 4: "BGRA"}


class Layer:
    """Stands for a text in its window."""


@dataclass(frozen=True)
class _Options:
    title: str = ""
    title_position: str = "0%, 0%"
    title_anchor_x: str = "left"
    bbox_label_format: str = LABEL_FORMAT

    def __post_init__(self) -> None:
        checked("bbox_label_format", self.bbox_label_format, _label_format)

    @property
    def heading(self) -> Text:
        return Text(self.title_position, str(self.title), self.title_anchor_x)


class Window:
    """`App.create_window` makes one. Any thread may use it. Once closed, it ignores frames."""

    def __init__(self, screen: Screen, size: Size) -> None:
        self._screen, self._size, self._options = screen, size, _Options()
        self._heading = Layer()
        self._texts: dict[Layer, Text] = {}
        self._scene: Scene | None = None
        self._showing = threading.Lock()

    def __call__(self, image: Any, result: Any = None) -> None:
        """Show a copy of the image with the results on it. A bare array counts as BGR."""
        image = _with_format(image)
        if self._screen.is_visible and not self.is_closed:
            picture = fitted(image.convert("BGR").pixels, self._size)
            draw_results(picture, result, label_format=self._options.bbox_label_format)
            with self._showing:
                self._show(Scene(picture, result, ()))

    def text(
        self,
        position: str,
        text: str,
        anchor_x: str = "left",
        anchor_y: str = "top",
        font_size: int = FONT_SIZE,
        existing: Layer | None = None,
    ) -> Layer:
        """Write at a place such as `"2%, 8%"`. Pass the result as `existing` to replace it."""
        if not isinstance(existing, Layer | None):
            raise TypeError(f"existing takes what text has returned, not {existing!r}")
        layer, new = existing or Layer(), Text(position, str(text), anchor_x, anchor_y, font_size)
        self._write(layer, new)
        return layer

    def options(self, stream_id: int = 0, **options: str) -> None:
        """Set `title`, `title_position`, `title_anchor_x` or `bbox_label_format`.

        A window shows one stream, which any `stream_id` stands for.
        """
        checked("stream_id", stream_id, whole(-1))
        known = [field.name for field in fields(_Options)]
        if unknown := [name for name in options if name not in known]:
            raise TypeError(f"a window has no option {unknown[0]}; it has {', '.join(known)}")
        changed = replace(self._options, **options)
        self._write(self._heading, changed.heading)
        self._options = changed

    @property
    def is_closed(self) -> bool:
        """True after `close`, and once the user has pressed Q or closed the window."""
        return self._screen.is_closed

    def close(self) -> None:
        self._screen.close()

    def wait_for_close(self) -> None:
        """It returns at once where no user can close the window."""
        self._screen.wait()

    def _write(self, layer: Layer, text: Text) -> None:
        with self._showing:
            if self._texts.get(layer) != text:
                self._texts[layer] = text
                if self._scene:
                    self._show(self._scene)

    def _show(self, scene: Scene) -> None:
        self._scene = replace(scene, texts=tuple(self._texts.values()))
        self._screen.show(self._scene)


def format_objects(results: Any) -> str:
    """A line for each result, at any depth. Boxes are in 0..1."""
    return "\n".join(_lines(results))


def _lines(results: Any) -> Iterator[str]:
    match results:
        case Located():
            yield f"{results.summary()}  [{', '.join(f'{x:.3f}' for x in results.bbox)}]"
        case Result():
            yield results.summary()
        case np.ndarray():
            yield str(TensorType.of(results))
        case Mapping():
            yield from _lines(list(results.values()))
        case list() | tuple():
            for part in results:
                yield from _lines(part)
        case _ if results is not None:
            yield str(results)


def _with_format(given: Any) -> Image:
    image = as_image(given)
    if image.dtype != np.uint8 or not (image.color or image.channels in _USUAL_ORDER):
        raise ValueError(
            f"a window shows uint8 images of 1, 3 or 4 channels, not {TensorType.of(image)}; "
            "give it the frame as it was before to_tensor"
        )
    return Image.from_any(image, _USUAL_ORDER.get(image.channels))


def _label_format(form: Any) -> None:
    try:
        form.format(label="", score=0.5, scorep=50.0, scoreunit="%")
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ValueError("must be a format over label, score, scorep and scoreunit") from None
