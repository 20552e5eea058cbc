"""Windows in a terminal, side by side below what the script prints."""

import atexit
import math
import sys
import threading
from contextlib import ExitStack
from functools import lru_cache
from itertools import groupby
from typing import TypeAlias

import numpy as np
from rich.color import Color
from rich.console import Console
from rich.live import Live
from rich.segment import Segment, SegmentLines
from rich.style import Style

from axfuse.ir.types import Array
from axfuse.runtime.display.keyboard import listening_for_q
from axfuse.runtime.display.scene import Scene, Screen, fitted
from axfuse.runtime.display.window import format_objects

Lines: TypeAlias = list[list[Segment]]

_REFRESHES_PER_SECOND = 5
_WIDEST = 120
"""In characters. Each one takes time from the pipeline."""


class Terminal:
    """It takes the keyboard and the terminal's last lines while any of its panes is open."""

    def __init__(self) -> None:
        self._console = Console(soft_wrap=True)
        self._panes: list[_Pane] = []
        self._taken, self._changing = ExitStack(), threading.RLock()
        self.has_keyboard = False

    def open(self, title: str) -> Screen:
        with self._changing:
            self._panes = [*(x for x in self._panes if not x.is_closed), pane := _Pane(self, title)]
            if len(self._panes) == 1:
                self._take()
        return pane

    def release(self) -> None:
        """Once all panes are closed. Their last scenes stay on the terminal."""
        with self._changing:
            if all(pane.is_closed for pane in self._panes):
                self._taken.close()

    def _take(self) -> None:
        live = Live(
            console=self._console,
            get_renderable=self._grid,
            auto_refresh=self._console.is_terminal,
            refresh_per_second=_REFRESHES_PER_SECOND,
            redirect_stderr=sys.stderr.isatty(),
        )
        self._taken.enter_context(live)
        if self._console.is_terminal:
            self.has_keyboard = self._taken.enter_context(listening_for_q(self._close_all))
        atexit.register(self._close_all)
        self._taken.callback(atexit.unregister, self._close_all)

    def _close_all(self) -> None:
        for pane in self._panes:
            pane.close()

    def _grid(self) -> SegmentLines:
        panes, lines = self._panes, Lines()
        across = max(math.ceil(math.sqrt(len(panes))), 1)
        rows = [panes[start : start + across] for start in range(0, len(panes), across)]
        width = max(min(self._console.width, _WIDEST) // across, 2)
        height = max((self._console.height - 2) // max(len(rows), 1), 4)
        for row in rows:
            cells = [x.lines(width - 1, height, bool(self._console.color_system)) for x in row]
            cells = [Segment.set_shape(x, width, max(map(len, cells))) for x in cells]
            lines += ([x for part in parts for x in part] for parts in zip(*cells, strict=True))
        return SegmentLines(lines, new_lines=True)


class _Pane(Screen):
    is_visible = True

    def __init__(self, terminal: Terminal, title: str) -> None:
        self._terminal, self._title, self._closed = terminal, title, threading.Event()
        self._picture: Array | None = None
        self._words: list[str] = []

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    def show(self, scene: Scene) -> None:
        # Text in so coarse a picture cannot be read, so it goes below.
        words = [*(x.text for x in scene.texts if x.text), format_objects(scene.results)]
        self._picture, self._words = scene.picture, "\n".join(words).splitlines()

    def wait(self) -> None:
        if self._terminal.has_keyboard:
            self._closed.wait()

    def close(self) -> None:
        self._closed.set()
        self._terminal.release()

    def lines(self, width: int, height: int, has_colours: bool) -> Lines:
        lines = [_line(self._title)]
        if has_colours and self._picture is not None:
            lines += _blocks(self._picture, width, height * 2 // 3)
        words, room = self._words, height - len(lines)
        if len(words) > room:
            words = [*words[: room - 1], f"and {len(words) - room + 1} more"]
        return lines + [_line(x) for x in words]


def _line(text: str) -> list[Segment]:
    """Names come from files, so no control character in them may reach the terminal."""
    return [Segment("".join(x if x.isprintable() else " " for x in text))]


def _blocks(picture: Array, width: int, height: int) -> Lines:
    """Each character shows two pixels: its upper half in its colour, and its background."""
    pixels = fitted(picture, (width, 2 * height)) & 0xF8  # Fewer colours make longer runs.
    colours = (pixels @ np.array([1, 1 << 8, 1 << 16])).tolist()
    pairs = (zip(*rows, strict=True) for rows in zip(colours[::2], colours[1::2], strict=False))
    return [
        [Segment("▀" * len(list(run)), _style(*pair)) for pair, run in groupby(row)]
        for row in pairs
    ]


@lru_cache(maxsize=1 << 14)
def _style(upper: int, lower: int) -> Style:
    return Style.from_color(Color.from_rgb(*upper.to_bytes(3)), Color.from_rgb(*lower.to_bytes(3)))
