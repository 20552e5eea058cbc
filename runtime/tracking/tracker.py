"""The operator that turns each frame's detections into tracks."""

import copy
import math
from dataclasses import KW_ONLY, fields
from typing import Annotated, Any, ClassVar, TypeAlias

import numpy as np

from axfuse.ir.dialects.vision.coordinates import Placement, is_in_pixels
from axfuse.ir.dialects.vision.frames import FrameView
from axfuse.ir.operator import Operator
from axfuse.ir.parameters import Count, Flag, Fraction, at_least, one_of, text, whole
from axfuse.ir.support.threads import fork_safe_lock
from axfuse.ir.types import Array
from axfuse.runtime.context import run_context
from axfuse.runtime.results.objects import Located, class_number
from axfuse.runtime.results.tracked import TrackedObject
from axfuse.runtime.tracking import camera
from axfuse.runtime.tracking.algorithms import ALGORITHMS, Algorithm
from axfuse.runtime.tracking.association import Association
from axfuse.runtime.tracking.tracks import HISTORY, Tracks

Whole: TypeAlias = Annotated[int, whole(0)]
Amount: TypeAlias = Annotated[float, at_least(0)]

_READ = {x.name for algorithm in ALGORITHMS.values() for x in fields(algorithm)}
_COMMON = ("algo", "return_all_states", "name")
_updating = fork_safe_lock()


class Tracker(Operator, wire_name="tracker"):
    """Gives a `TrackedObject` for each detection, pose or segment that belongs to a track.

    With `return_all_states` it also gives lost tracks, and each removed one once. A keyword of
    another algorithm, or one that needs an appearance model, must keep its default.
    """

    algo: Annotated[str, one_of(*ALGORITHMS)] = "bytetrack"
    _: KW_ONLY
    return_all_states: Flag = False

    # bytetrack
    frame_rate: Annotated[float, at_least(0.001)] = 30
    track_buffer: Whole = 30
    track_thresh: Fraction = 0.5
    match_thresh: Fraction = 0.8

    # sort and oc-sort
    max_age: Whole = 30
    min_hits: Whole = 3
    iou_threshold: Fraction = 0.3

    # oc-sort
    det_thresh: Fraction = 0.0
    delta: Annotated[int, whole(1, HISTORY - 1)] = 3
    inertia: Amount = 0.2
    max_id: Whole = 0
    cmc_enabled: Flag = False

    # tracktrack
    det_thr: Fraction = 0.6
    init_thr: Fraction = 0.6
    match_thr: Fraction = 0.8
    tai_thr: Fraction = 0.55
    penalty_p: Amount = 0.2
    penalty_q: Amount = 0.4
    reduce_step: Fraction = 0.05
    max_time_lost: Whole = 30
    min_len: Count = 3
    min_box_area: Amount = 100
    use_cmc: Flag = True
    dataset_type: Annotated[str, one_of("MOT", "dance")] = "MOT"

    # Voyager's settings for learned models, which are here so that its scripts can name them.
    reid: Any = None
    w_assoc_emb: Amount = 0.75
    alpha_fixed_emb: Amount = 0.95
    aw_enabled: Flag = False
    aw_param: Amount = 0.5
    enable_id_recovery: Flag = False
    rec_image_rect_margin: Whole = 20
    rec_track_min_time_since_update_at_boundary: Whole = 6
    rec_track_min_time_since_update_inside: Whole = 300
    rec_track_min_age: Whole = 30
    rec_track_merge_lap_thresh: Amount = 0.09
    rec_track_memory_capacity: Whole = 1000
    rec_track_memory_max_age: Whole = 54000
    alpha: Amount = 0.95
    use_aflink: Flag = False
    aflink_model: Annotated[str, text] = ""

    stateful: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._algorithm, self._tracks = self._configured(), Tracks()

    def __setattr__(self, key: str, value: Any) -> None:
        if key in self.__dataclass_fields__ and "_algorithm" in vars(self):
            edited = copy.copy(self)  # A refused value must change nothing.
            Operator.__setattr__(edited, key, value)
            self._algorithm = edited._configured()
        super().__setattr__(key, value)

    def _configured(self) -> Algorithm:
        own = [x.name for x in fields(ALGORITHMS[self.algo])]
        for field in fields(Tracker):
            if field.name in (*own, *_COMMON) or getattr(self, field.name) == field.default:
                continue
            if field.name in _READ:
                raise ValueError(f"{self.algo} has no {field.name}; it takes {', '.join(own)}")
            raise ValueError(
                f"tracker: {field.name} needs a learned model of appearance or linking, and axfuse "
                f"tracks by motion alone; leave it at {field.default!r}"
            )
        return ALGORITHMS[self.algo](**{key: getattr(self, key) for key in own})

    def __call__(self, results: Any, frame: Any = None) -> list[TrackedObject]:
        detections, algorithm = _as_rows(results), self._algorithm
        frame = FrameView.of(frame)
        if frame is None and algorithm.pixel_settings:
            raise ValueError(
                f"{self.algo} needs the frame; put the tracker in the detector's pipeline, call it "
                "inside `with op.frame_context(image):`, or pass "
                + " and ".join(algorithm.pixel_settings)
            )
        picture = frame.picture() if frame and algorithm.follows_camera else None
        with _updating:
            tracks = self._current_tracks()
            if picture is not None:
                camera.compensate(tracks, picture, detections[:, :4])
            algorithm.prepare(tracks.table)
            pairs = Association(tracks.table, tracks.predict(), detections)
            starts = np.flatnonzero(algorithm.associate(pairs, frame.extent if frame else (1, 1)))
            tracks.update(pairs, results, algorithm.lifetime)
            tracks.add(detections, starts, results, algorithm.lifetime, algorithm.max_id)
            report = tracks.report(self.return_all_states)
            tracks.forget_removed()
        if results and (placement := results[0].bbox.placement) != Placement():
            for track in report:
                track._place(placement)
        return report

    def reset(self) -> None:
        """Forget the tracks of plain calls and batches, as for a new video."""
        self._tracks = Tracks()

    def _current_tracks(self) -> Tracks:
        if (states := run_context().stream_states) is None:
            return self._tracks
        tracks: Tracks = states.get(id(self)) or states.setdefault(id(self), Tracks())
        return tracks


def _as_rows(results: Any) -> Array:
    if not isinstance(results, list | tuple) or not all(isinstance(x, Located) for x in results):
        given = results[0] if isinstance(results, list) else results
        raise ValueError(
            f"tracker takes a list of results with boxes, not {type(given).__name__}; "
            "put ax_detection, ax_pose, ax_segmentation or ax_obb before it"
        )
    values = [
        (*x.bbox, 1 if x.score is None else x.score, class_number(x.class_id)) for x in results
    ]
    rows = np.array(values, float).reshape(-1, 6)
    if wrong := [x.bbox for x in results if is_in_pixels(x.bbox) or not math.isfinite(sum(x.bbox))]:
        raise ValueError(
            f"tracker takes boxes in 0..1 of the image, not {wrong[0]}; "
            "put to_image_space before its ax_ step"
        )
    if not np.isfinite(rows[:, 4]).all():
        raise ValueError("tracker got a score that is not finite; check the model's input")
    return rows
