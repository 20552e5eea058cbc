"""What sets the trackers apart: how they pair tracks with detections, and which start new ones.

Each class's fields are the keywords of `op.tracker` that it reads.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from axfuse.ir.dialects.vision.geometry import Extent
from axfuse.ir.dialects.vision.overlap import box_iou
from axfuse.ir.types import Array
from axfuse.runtime.tracking import kalman
from axfuse.runtime.tracking.association import Association, turning
from axfuse.runtime.tracking.tracks import LOST, NEW, TRACKED, Lifetime


class Algorithm(ABC):
    max_id = 0

    @property
    @abstractmethod
    def lifetime(self) -> Lifetime: ...

    @property
    def follows_camera(self) -> bool:
        return False

    @property
    def pixel_settings(self) -> list[str]:
        """How to turn off each setting that needs the frame."""
        return []

    def prepare(self, tracks: Array) -> None:  # noqa: B027
        """Adjust the tracks' filters before they predict."""

    @abstractmethod
    def associate(self, pairs: Association, extent: Extent) -> Array:
        """Assign detections to tracks, and say of each detection whether it starts a track."""


@dataclass
class Sort(Algorithm):
    """Bewley and others, "Simple Online and Realtime Tracking", 2016."""

    max_age: int
    min_hits: int
    iou_threshold: float

    @property
    def lifetime(self) -> Lifetime:
        return Lifetime(self.min_hits, self.max_age, self.max_age, opening_frames=self.min_hits)

    def associate(self, pairs: Association, extent: Extent) -> Array:
        pairs.assign(pairs.iou, self._overlaps(pairs.iou))
        return pairs.unclaimed

    def _overlaps(self, iou: Array) -> Array:
        return (iou >= self.iou_threshold) & (iou > 0)


@dataclass
class OcSort(Sort):
    """Cao and others, "Observation-Centric SORT", 2023. It trusts detections over predictions."""

    det_thresh: float
    delta: int
    inertia: float
    cmc_enabled: bool
    max_id: int = 0

    @property
    def follows_camera(self) -> bool:
        return self.cmc_enabled

    @property
    def pixel_settings(self) -> list[str]:
        return ["cmc_enabled=False"] * self.cmc_enabled

    def associate(self, pairs: Association, extent: Extent) -> Array:
        confident, seen = pairs.scores >= self.det_thresh, pairs.tracks["boxes"]
        # Momentum: a detection that lies on a track's heading is the likelier one.
        rows, columns = np.nonzero(allowed := self._overlaps(pairs.iou) & confident)
        to_centre = np.array([extent[0], extent[1] * 1j] * 2) / 2
        path = seen[rows, self.delta], seen[rows, 0], pairs.boxes[columns]
        turn, gain = turning(*((x * to_centre).sum(1) for x in path)), pairs.iou.copy()
        gain[rows, columns] += self.inertia * (0.5 - turn) * pairs.scores[columns]
        pairs.assign(gain, allowed)
        # Recovery: what is left may have stopped where it was last seen.
        if (pairs.matches < 0).any() and pairs.unclaimed.any():
            iou = box_iou(seen[:, 0], pairs.boxes)
            pairs.assign(iou, self._overlaps(iou) & confident)
        _replay_gaps(pairs)
        return np.asarray(pairs.unclaimed & confident)


def _replay_gaps(pairs: Association) -> None:
    """Run each refound track's filter again, along a straight line through its gap."""
    tracks = pairs.tracks
    (refound,) = np.nonzero((pairs.matches >= 0) & (tracks["misses"] > 0))
    if not len(refound):
        return
    gaps, last = tracks["misses"][refound], tracks["boxes"][refound, 0]
    stride = (pairs.boxes[pairs.matches[refound]] - last) / (gaps[:, None] + 1)
    filters = kalman.predict(tracks["filter_at_hit"][refound])
    for frame in range(1, gaps.max() + 1):
        ahead = kalman.predict(kalman.correct(filters, last + frame * stride))
        np.copyto(filters, ahead, where=(gaps >= frame)[:, None, None])
    tracks["filter"][refound] = filters


@dataclass
class ByteTrack(Algorithm):
    """Zhang and others, "ByteTrack", 2022. Faint detections keep tracks alive, but start none."""

    frame_rate: float
    track_buffer: int
    track_thresh: float
    match_thresh: float

    @property
    def lifetime(self) -> Lifetime:
        return Lifetime(2, int(self.track_buffer * self.frame_rate / 30), 0, opening_frames=1)

    def prepare(self, tracks: Array) -> None:
        kalman.stop_growth(tracks["filter"], tracks["state"] == LOST)

    def associate(self, pairs: Association, extent: Extent) -> Array:
        iou, state = pairs.iou, pairs.tracks["state"][:, None]
        confident, faint = pairs.scores >= self.track_thresh, pairs.scores > 0.1
        pairs.assign(iou, (iou > 1 - self.match_thresh) & (state != NEW) & confident)
        pairs.assign(iou, (iou > 0.5) & (state == TRACKED) & faint)
        pairs.assign(iou, (iou > 0.3) & (state == NEW) & confident)
        return np.asarray(pairs.unclaimed & (pairs.scores >= min(self.track_thresh + 0.1, 1)))


@dataclass
class TrackTrack(Algorithm):
    """Shim and others, "Focusing on Tracks for Online Multi-Object Tracking", 2025.

    Overlap takes the weight that the paper gives to appearance.
    """

    det_thr: float
    init_thr: float
    match_thr: float
    tai_thr: float
    penalty_p: float
    penalty_q: float
    reduce_step: float
    max_time_lost: int
    min_len: int
    min_box_area: float
    use_cmc: bool
    dataset_type: str

    @property
    def lifetime(self) -> Lifetime:
        return Lifetime(self.min_len, self.max_time_lost, 0)

    @property
    def follows_camera(self) -> bool:
        return self.use_cmc

    @property
    def pixel_settings(self) -> list[str]:
        return ["use_cmc=False"] * self.use_cmc + ["min_box_area=0"] * bool(self.min_box_area)

    def prepare(self, tracks: Array) -> None:
        if self.dataset_type == "dance":  # A dancer's change of shape doesn't go on for long.
            kalman.stop_growth(tracks["filter"], tracks["state"] != TRACKED)

    def associate(self, pairs: Association, extent: Extent) -> Array:
        boxes, scores = pairs.boxes, pairs.scores
        areas = ((boxes[:, 2:] - boxes[:, :2]) * extent).prod(axis=1)
        among = box_iou(boxes, boxes)
        # The paper's detector suppresses at this overlap, and hands over what it dropped.
        duplicate = ((among > 0.8) & (scores[:, None] > scores)).any(axis=0)
        confident, usable = scores >= self.det_thr, areas >= self.min_box_area
        cost = self._cost(pairs, extent) + self.penalty_p * ~confident + self.penalty_q * duplicate
        is_new, primary = (pairs.tracks["state"] == NEW)[:, None], usable & confident & ~duplicate
        self._assign_mutual(pairs, cost, ~is_new & usable & (confident | ~duplicate))
        self._assign_mutual(pairs, cost, is_new & primary)
        # A detection on top of a track, or of a better detection, starts no track.
        starts, taken = pairs.unclaimed & primary & (scores >= self.init_thr), ~pairs.unclaimed
        for index in sorted(np.flatnonzero(starts), key=lambda index: -scores[index]):
            starts[index] = taken[index] = not (among[index, taken] > self.tai_thr).any()
        return np.asarray(starts)

    def _cost(self, pairs: Association, extent: Extent) -> Array:
        """Overlap, weighed by that of the heights; the change of score; and the corners' turn."""
        rows, columns = np.nonzero(pairs.iou > 0.1)
        predicted, boxes, scores = (
            pairs.predicted[rows],
            pairs.boxes[columns],
            pairs.scores[columns],
        )
        low, high = np.minimum(predicted, boxes), np.maximum(predicted, boxes)
        heights = (low[:, 3] - high[:, 1]) / (high[:, 3] - low[:, 1])
        expected, seen = pairs.tracks["scores"][rows] @ (2, -1), pairs.tracks["boxes"]
        corners = (
            x[:, [0, 0, 2, 2]] * extent[0] + x[:, [1, 3, 1, 3]] * (extent[1] * 1j)
            for x in (seen[rows, 3], seen[rows, 0], boxes)
        )
        changes = 0.1 * abs(expected - scores) + 0.05 * turning(*corners).mean(axis=1) * scores
        cost = np.full_like(pairs.iou, np.inf)
        cost[rows, columns] = 1 - heights * pairs.iou[rows, columns] + changes
        return cost

    def _assign_mutual(self, pairs: Association, cost: Array, allowed: Array) -> None:
        """Pair those that are each other's best, in rounds that grow stricter."""
        limit = self.match_thr
        while (free := pairs.free(allowed & (cost < limit))).any():
            left = np.where(free, cost, np.inf)
            mutual = (left == left.min(axis=0)) & (left == left.min(axis=1, keepdims=True))
            pairs.assign(1 - np.minimum(left, 1), free & mutual)
            limit -= self.reduce_step


ALGORITHMS: dict[str, type[Sort | ByteTrack | TrackTrack]] = {
    "bytetrack": ByteTrack,
    "sort": Sort,
    "oc-sort": OcSort,
    "tracktrack": TrackTrack,
}
