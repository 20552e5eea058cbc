"""The tracks of one video, and their life from first sight to removal."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from axfuse.ir.dialects.vision.coordinates import LARGEST_COORDINATE, BBox
from axfuse.ir.types import Array
from axfuse.runtime.results.tracked import TrackedObject, TrackedObjectState
from axfuse.runtime.tracking import kalman
from axfuse.runtime.tracking.association import Association

HISTORY = 16
"""How many of its latest detections a track remembers."""
NEW, TRACKED, LOST, REMOVED = range(4)

_STATES = list(TrackedObjectState)
_TRACK = np.dtype(
    [
        ("id", int),
        ("state", int),
        ("hits", int),
        ("misses", int),  # Frames since the last hit.
        ("match", int),  # Its detection in this frame, or -1.
        ("class", float),
        ("scores", float, 2),  # The latest first, like the boxes.
        ("boxes", float, (HISTORY, 4)),
        ("filter", float, (5, 4)),
        ("filter_at_hit", float, (5, 4)),
    ]
)


class Lifetime(NamedTuple):
    min_hits: int
    """A track is new until it has this many detections."""
    max_misses: int
    max_misses_when_new: int
    opening_frames: int = 0
    """What is seen in a video's first frames had no chance to be seen before, and is never new."""


class Tracks:
    """A table with a row for each track. Boxes are in 0..1 of the frame."""

    def __init__(self) -> None:
        self.table = np.zeros(0, _TRACK)
        self.frames = self.last_id = 0
        self.last_picture: Array | None = None
        self._results: dict[int, Any] = {}
        """What each track last matched, by its id."""

    def predict(self) -> Array:
        self.table["filter"] = kalman.predict(self.table["filter"])
        return kalman.corners(self.table["filter"])

    def update(self, pairs: Association, results: Sequence[Any], lifetime: Lifetime) -> None:
        table, (hit,) = self.table, np.nonzero(pairs.matches >= 0)
        found = pairs.detections[pairs.matches[hit]]
        self.frames += 1
        table["match"] = pairs.matches
        table["misses"] += 1
        table["misses"][hit] = 0
        table["hits"][hit] += 1
        table["class"][hit] = found[:, 5]
        for key, latest in ("boxes", found[:, :4]), ("scores", found[:, 4]):
            table[key][hit] = np.concatenate([latest[:, None], table[key][hit, :-1]], axis=1)
        corrected = kalman.correct(table["filter"][hit], found[:, :4])
        table["filter"][hit] = table["filter_at_hit"][hit] = corrected
        is_new = table["hits"] < lifetime.min_hits
        limit = np.where(is_new, lifetime.max_misses_when_new, lifetime.max_misses)
        unseen = np.where(table["misses"] > limit, REMOVED, LOST)
        table["state"] = np.where(table["misses"], unseen, np.where(is_new, NEW, TRACKED))
        matched = zip(table["id"][hit].tolist(), pairs.matches[hit].tolist(), strict=True)
        self._results.update((track, results[index]) for track, index in matched)

    def add(
        self,
        detections: Array,
        which: Array,
        results: Sequence[Any],
        lifetime: Lifetime,
        max_id: int,
    ) -> None:
        """Start a track at each detection that `which` lists."""
        if not len(which):
            return
        found, born = detections[which], np.zeros(len(which), _TRACK)
        born["id"] = [self._claim_id(results[index], max_id) for index in which]
        hits = lifetime.min_hits if self.frames <= lifetime.opening_frames else 1
        born["state"] = NEW if hits < lifetime.min_hits else TRACKED
        born["hits"], born["match"] = hits, which
        born["class"], born["scores"], born["boxes"] = (
            found[:, 5],
            found[:, 4:5],
            found[:, None, :4],
        )
        born["filter"] = born["filter_at_hit"] = kalman.start(found[:, :4])
        self.table = np.concatenate([self.table, born], dtype=_TRACK, casting="no")

    def _claim_id(self, result: Any, max_id: int) -> int:
        """Ids count from 1. They wrap at `max_id` only to one that no living track has."""
        may_wrap = max_id and len(self._results) < max_id
        while True:
            self.last_id = 1 if may_wrap and self.last_id >= max_id else self.last_id + 1
            if self.last_id not in self._results:
                self._results[self.last_id] = result
                return self.last_id

    def report(self, all_states: bool) -> list[TrackedObject]:
        table = self.table
        # Not clipped to the frame: an object that is leaving it goes on beyond the edge.
        boxes = kalman.corners(table["filter"]).clip(-1, LARGEST_COORDINATE).tolist()
        columns = (table[key].tolist() for key in ("id", "state", "match"))
        return [
            TrackedObject(track, BBox._make(box), _STATES[state], self._results[track], match)
            for box, track, state, match in zip(boxes, *columns, strict=True)
            if all_states or match >= 0
        ]

    def forget_removed(self) -> None:
        if (removed := self.table["state"] == REMOVED).any():
            for track in self.table["id"][removed].tolist():
                del self._results[track]
            self.table = self.table[~removed]
