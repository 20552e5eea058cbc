"""Decodes a video file or a network stream with PyAV, and tells its end from a failure."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import av

from axfuse.ir.dialects.vision.image import Image
from axfuse.ir.support.threads import thread_count
from axfuse.runtime.video.frames import Orientation, upright_image
from axfuse.runtime.video.lengths import Progress
from axfuse.runtime.video.readers import Reader, Report, stamped

NETWORK_SECONDS = 10
_USUAL_RATE = 25.0
_MOST_THREADS = 4
# FFmpeg would study a stream for 5 s before its first frame, and lose packets over UDP.
_NETWORK_OPTIONS = {"analyzeduration": "500000", "rtsp_flags": "prefer_tcp"}
# Tags need not be UTF-8. PyAV 19 allows that by itself, and has dropped the option.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
)


class Video(Reader):
    """A file. A frame that cannot be decoded is an error, unless there is a `report` to tell."""

    _threading = "AUTO"

    def __init__(self, location: str, name: str, report: Report | None = None) -> None:
        self._name, self._report = name, report
        self._container = self._open(location)
        # Cover art counts as a video stream too.
        videos = [x for x in self._container.streams.video if not _is_cover(x) and x.codec_context]
        if not videos:
            self.close()
            raise OSError(f"cannot open the video {name}: it holds no pictures that FFmpeg decodes")
        self._stream = stream = videos[0]
        stream.codec_context.thread_type = self._threading
        stream.codec_context.thread_count = min(thread_count(), _MOST_THREADS)
        self._progress = Progress(self._container, stream)
        self.fps, self.frame_count = self._progress.stated_rate, self._progress.stated_frames
        self._count, self._read_error = 0, ""

    def frames(self) -> Iterator[Image]:
        orientation, first, seconds = Orientation(), 0.0, 0.0
        for frame in self._decoded():
            if not self._count:
                orientation, first = Orientation.of(frame), frame.time or 0
            # A raw stream has no times, and those of a joined or damaged one may go back.
            elif frame.time is None or frame.time - first <= seconds:
                seconds += 1 / (self.fps or _USUAL_RATE)
                first = first if frame.time is None else frame.time - seconds
            else:
                seconds = frame.time - first
            self._count += 1
            yield stamped(upright_image(frame, orientation), self._name, seconds)
        self._check_end()

    def close(self) -> None:
        self._container.close()

    def _open(self, location: str) -> Any:
        try:
            return av.open(location, **_ANY_TAGS)
        except av.FFmpegError as error:
            if isinstance(error, PermissionError):
                raise
            raise OSError(
                f"cannot open the video {self._name}: it is damaged, or is not a video"
            ) from error

    def _packets(self) -> Iterator[Any]:
        """The pictures' packets. The sound's count too, as they may fill the stated length."""
        try:
            for packet in self._container.demux():
                self._check_silence()
                self._progress.add(packet)
                # Half a packet would fail, and take the frames that the decoder holds with it.
                is_whole = packet.size and not self._progress.ends_in_mid_packet
                if packet.stream is self._stream and is_whole:
                    yield packet
        except av.FFmpegError as error:
            self._read_error = error.strerror or str(error)
        yield None  # It makes the decoder give the frames that it holds.

    def _decoded(self) -> Iterator[Any]:
        # These store no times to show frames at, and FFmpeg's guesses are out of order.
        by_arrival = self._container.format.name in ("asf", "avi")
        for packet in self._packets():
            try:
                for frame in self._stream.decode(packet):
                    frame.time_base = self._stream.time_base
                    frame.pts = frame.dts if by_arrival else frame.pts
                    yield frame
            except av.FFmpegError as error:
                # A recording that began between two key frames starts with such packets.
                if self._count:
                    self._skip(error)

    def _check_silence(self) -> None:
        """A file may take as long as it likes."""

    def _skip(self, error: av.FFmpegError) -> None:
        problem = f"the video has a frame that cannot be decoded ({error.strerror})"
        if not self._report:
            raise OSError(f"{problem}; repair or replace it") from error
        self._report(error.errno or 0, problem)

    def _check_end(self) -> None:
        if self._read_error:
            raise OSError(f"the video breaks off after {self._count} frames ({self._read_error})")
        if shortfall := self._progress.shortfall():
            place = f"after {self._count} frames, {shortfall}"
            if self._progress.is_length_exact:
                raise OSError(f"the video breaks off {place}; repair or replace it")
            warnings.warn(f"{self._name} ends {place}; it may be damaged", stacklevel=1)
        if not self._count:
            raise OSError("the video has no frame that can be decoded; repair or replace it")


class NetworkVideo(Video):
    """It goes on after a damaged frame. If `is_live`, it is not expected to end."""

    _threading = "SLICE"  # Threads that take a frame each would delay every frame.

    def __init__(
        self, location: str, name: str, report: Report | None = None, *, is_live: bool = False
    ) -> None:
        super().__init__(location, name, report)
        self._is_live = is_live or self._container.format.name == "mpjpeg"
        self._asked = time.monotonic()

    def frames(self) -> Iterator[Image]:
        self._asked = time.monotonic()
        for image in super().frames():
            yield image
            self._asked = time.monotonic()

    def _open(self, location: str) -> Any:
        try:
            return av.open(
                location,
                container_options=_NETWORK_OPTIONS,
                **_ANY_TAGS,
                timeout=NETWORK_SECONDS,
            )
        except av.FFmpegError as error:
            cause = "no answer" if isinstance(error, av.ExitError) else error.strerror
        # Outside the handler, since FFmpeg's own error repeats the address with its password.
        raise OSError(
            f"cannot open {self._name} ({cause}); check the address, and that its server is running"
        )

    def _check_silence(self) -> None:
        if time.monotonic() - self._asked >= NETWORK_SECONDS:
            raise TimeoutError(f"no frame came for {NETWORK_SECONDS} s; check the connection")

    def _skip(self, error: av.FFmpegError) -> None:
        if self._report:
            super()._skip(error)

    def _check_end(self) -> None:
        self._check_silence()  # Some formats report a timeout as a plain end.
        if self._is_live and not self._container.duration:
            raise ConnectionError("the live stream has ended; check its server and the connection")
        if not self._container.size:  # Such a download can only end with the server hanging up.
            self._read_error = ""
        super()._check_end()


def _is_cover(stream: Any) -> bool:
    return bool(stream.disposition & av.stream.Disposition.attached_pic)
