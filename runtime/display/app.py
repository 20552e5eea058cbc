"""Chooses a renderer, and owns the windows."""

import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from axfuse.ir.parameters import checked, one_of, several, whole
from axfuse.runtime.display.desktop import DesktopScreen
from axfuse.runtime.display.scene import Screen, Size
from axfuse.runtime.display.window import Window

if TYPE_CHECKING:
    from axfuse.runtime.display.terminal import Terminal

RENDERERS = ("auto", "window", "console", "none", "opencv", "vulkan", "iterm2")
_STAND_INS = {"vulkan": "window", "iterm2": "console"}
_USUAL_SIZE, _LONGEST_SIDE = (1280, 800), 16384


class App:
    """The windows of one renderer: `window` (or `opencv`), `console`, `none` or `auto`.

    `auto` takes the first of those that works here. Leaving a `with` block closes the windows.
    """

    def __init__(self, renderer: str | bool | None = False) -> None:
        if isinstance(renderer, bool | None):
            renderer = "auto" if renderer else "none"
        name = checked("renderer", renderer, one_of(*RENDERERS))
        if stand_in := _STAND_INS.get(name):
            warnings.warn(f"axfuse has no {name} renderer, and uses {stand_in}", stacklevel=2)
        self._renderer = stand_in or name
        self._windows: list[Window] = []
        self._terminal: Terminal | None = None
        self._opening = threading.Lock()

    def create_window(self, title: str = "axfuse", size: Any = None) -> Window:
        """`size` is `(width, height)`, `"WxH"`, `"W"` for 16:10, or `"fullscreen"`."""
        size = checked("size", size, _size)
        with self._opening:
            window = Window(self._open(str(title), size), size)
            self._windows = [*(x for x in self._windows if not x.is_closed), window]
        return window

    def close(self) -> None:
        for window in self._windows:
            window.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _open(self, title: str, size: Size) -> Screen:
        if self._renderer == "auto":
            self._renderer = "console" if sys.stdout.isatty() else "none"
            if _has_desktop():
                try:
                    screen = DesktopScreen(title, size)
                except (ImportError, RuntimeError) as error:
                    warnings.warn(f"{error}; using {self._renderer} instead", stacklevel=3)
                else:
                    self._renderer = "window"
                    return screen
        if self._renderer == "console":
            from axfuse.runtime.display.terminal import Terminal  # Rich is slow to import.

            self._terminal = self._terminal or Terminal()
            return self._terminal.open(title)
        return Screen() if self._renderer == "none" else DesktopScreen(title, size)


@contextmanager
def create_display(
    renderer: str | bool | None = "auto", window_size: Any = None, title: str = "axfuse"
) -> Iterator[Window]:
    """One window, to be called as `show(image, result)`."""
    with App(renderer) as app:
        yield app.create_window(title, window_size)


def _has_desktop() -> bool:
    is_named = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return bool(is_named) or sys.platform in ("darwin", "win32")


def _size(given: Any) -> Size:
    if given is None:
        return _USUAL_SIZE
    if isinstance(given, str):
        if given.lower() == "fullscreen":
            return None
        if not (found := re.fullmatch(r"\s*(\d+)\s*(?:[xX]\s*(\d+)\s*)?", given)):
            raise ValueError('must be like (800, 500), "800x500", "800" or "fullscreen"')
        given = int(found[1]), int(found[2] or int(found[1]) * 10 // 16)
    width, height = several(whole(1, _LONGEST_SIDE), 2)(given)
    return width, height
