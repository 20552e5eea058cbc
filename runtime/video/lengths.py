"""What a container states of its length, against what has been read from it.

FFmpeg reports the end of a file that was cut off as a plain end.
"""

import re
from typing import Any

import av

_SLACK_SECONDS = 0.25
"""A length that covers several streams is only about right, as encoders pad their sound."""


class Progress:
    def __init__(self, container: Any, video: Any) -> None:
        self._container, self._video = container, video
        self._kind = container.format.name.partition(",")[0]
        self._ends: dict[int, float] = {}
        self._packets = 0
        self.ends_in_mid_packet = False

    @property
    def is_length_exact(self) -> bool:
        return self._kind in ("avi", "matroska", "mov")

    @property
    def stated_frames(self) -> int:
        """An AVI's count includes empty fillers, and an MP4's those that an edit has trimmed."""
        video = self._video
        if self._kind in ("avi", "mov") and video.frames:
            return sum(bool(x.size) and not x.is_discard for x in video.index_entries)
        return round((self._stated_end() or self._duration) * self.stated_rate)

    @property
    def stated_rate(self) -> float:
        video = self._video
        if self._kind == "avi" and video.frames and video.duration == video.frames:
            return float(self.stated_frames / (video.frames * video.time_base))
        return float(video.average_rate or video.guessed_rate or 0)

    def add(self, packet: Any) -> None:
        start = packet.dts if packet.pts is None else packet.pts
        if start is not None:
            end, index = (start + (packet.duration or 0)) * packet.time_base, packet.stream_index
            self._ends[index] = max(self._ends.get(index, 0), float(end))
        if packet.size:
            self._packets += packet.stream is self._video
            self.ends_in_mid_packet = self.is_length_exact and packet.is_corrupt

    def shortfall(self) -> str:
        """Once everything has been read: where the file stops, if that is too early."""
        video = self._video
        reached, stated = self._ends.get(video.index, 0), self._stated_end()
        if self._kind == "avi":
            # FFmpeg scales the duration down where the file is smaller than its header says.
            is_short = self._packets < video.frames and (video.duration or 0) < video.frames
        elif self._kind == "mov" and video.frames:
            is_short = self._packets < len(video.index_entries)
        elif stated:
            is_short = stated - reached > 0.5 / (self.stated_rate or 1)
        else:
            reached, stated = max(self._ends.values(), default=0), self._duration
            is_short = stated - reached > _SLACK_SECONDS
        if is_short or self.ends_in_mid_packet:
            return f"at {reached:.2f} s" + f" of {stated:.2f} s" * (stated > reached)
        return ""

    @property
    def _duration(self) -> float:
        """Of all the streams. That of a raw stream is a guess from its size, so it counts as 0."""
        is_raw = self._container.format.flags & av.format.Flags.no_timestamps.value
        return 0 if is_raw else (self._container.duration or 0) / av.time_base

    def _stated_end(self) -> float:
        """When the pictures end, in seconds, or 0 if the container does not say."""
        video = self._video
        if self._kind == "avi":
            return float(video.frames * video.time_base)
        if self._kind == "mov":
            return float((video.duration or 0) * video.time_base)
        # A tag that outlasts the file was copied from the longer one that it was cut from.
        tag = re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", video.metadata.get("DURATION", ""))
        end = 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3]) if tag else 0
        return end if self._kind == "matroska" and end <= self._duration + _SLACK_SECONDS else 0
