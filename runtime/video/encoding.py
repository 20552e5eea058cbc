"""Writes BGR frames to an MP4 file, each at its own time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np

from axfuse.ir.types import Array
from axfuse.runtime.formats.archive import writing

_TICK = Fraction(1, 60_000)  # Every usual rate divides it, and MPEG-4 allows no more than 65,535.
_BT601, _LIMITED_RANGE = 6, 1


@contextmanager
def video_writer(path: Path, fps: float) -> Iterator[Callable[[Array, int], None]]:
    """Gives a function that adds a frame at a time in microseconds. The last one lasts 1 / `fps`.

    A failed write leaves no file. After any other error, the frames so far are kept.
    """
    interruption = None
    with writing(path) as file:
        encoder = _Encoder(file, fps)
        try:
            yield encoder.add
        except BaseException as error:
            if not encoder.is_intact:
                raise
            interruption = error
        finally:
            encoder.close()
    if interruption:
        raise interruption


class _Encoder:
    def __init__(self, file: BinaryIO, fps: float) -> None:
        self._container = av.open(file, "w", "mp4")
        self._rate = Fraction(fps or 25).limit_denominator(1001)
        self._stream: Any = None
        self._last_tick = -1
        self.is_intact = False
        """Whether there are frames, and all of them were written."""

    def add(self, pixels: Array, microseconds: int) -> None:
        # Players need YUV 4:2:0, and that needs even sides.
        if any(odd := [side % 2 for side in pixels.shape[:2]]):
            pixels = np.pad(pixels, [(0, odd[0]), (0, odd[1]), (0, 0)], "edge")
        frame = av.VideoFrame.from_ndarray(pixels, "bgr24")
        self._last_tick = max(round(microseconds / 1e6 / _TICK), self._last_tick + 1)
        frame.pts, frame.time_base = self._last_tick, _TICK
        self._stream = self._stream or self._new_stream(frame.width, frame.height)
        self.is_intact = False
        self._write(frame)
        self.is_intact = True

    def close(self) -> None:
        if self.is_intact:
            with self._container:
                self._write(None)
        else:
            with suppress(OSError, av.FFmpegError):  # The first error is the one to tell.
                self._container.close()

    def _write(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = round(1 / self._rate / packet.time_base)
            self._container.mux(packet)

    def _new_stream(self, width: int, height: int) -> Any:
        stream: Any
        if "libx264" in av.codecs_available:  # Not every build of FFmpeg has it.
            stream = self._container.add_stream("libx264", self._rate, {"preset": "veryfast"})
        else:
            stream = self._container.add_stream("mpeg4", self._rate, {"qmax": "4"})
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.time_base, codec.max_b_frames = _TICK, 0
        codec.colorspace, codec.color_range = _BT601, _LIMITED_RANGE
        return stream
