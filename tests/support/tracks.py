"""Sequences for trackers, as MOTChallenge's rows: frame, id, left, top, width, height, score."""

import numpy as np

from axfuse.ir.dialects.vision.overlap import box_iou
from axfuse.runtime import op

ALGOS = ("sort", "oc-sort", "bytetrack", "tracktrack")
SCALE = np.array([640, 480] * 2)
BLANK = np.zeros((480, 640), np.uint8)


def read_mot(path):
    return np.loadtxt(path, delimiter=",", usecols=range(7))


def crowd(count, frames, seed=0):
    """The truth for people who cross each other's curved paths."""
    random, time = np.random.default_rng(seed), np.arange(frames)[:, None, None]
    pace, phase = random.uniform(0.004, 0.015, (count, 2)), random.uniform(0, 7, (count, 2))
    rows = np.ones((frames, count, 7))
    rows[..., 0], rows[..., 1] = time[..., 0] + 1, range(count)
    rows[..., 2:4] = (1 + np.sin(time * pace + phase)) * (290, 190)
    rows[..., 4:6] = random.uniform(0.6, 1, (count, 1)) * (40, 100)
    return rows.reshape(-1, 7)


def detected(truth, seed=0):
    """What a detector makes of it: boxes jitter, and a tenth are missing."""
    random, rows = np.random.default_rng(seed), truth.copy()
    rows[:, 2:6] += random.normal(0, 1.5, (len(rows), 4))
    rows[:, 6] = 1 - random.beta(2, 8, len(rows))
    return rows[random.random(len(rows)) > 0.1]


def as_frames(rows):
    return [
        [
            op.DetectedObject(0, 0, row[6], op.BBox.from_ltwh(*(row[2:6] / SCALE).tolist()))
            for row in rows[rows[:, 0] == frame]
        ]
        for frame in range(1, int(rows[:, 0].max()) + 1)
    ]


def run(tracker, detections):
    """The confirmed tracks."""
    rows = []
    for frame, found in enumerate(as_frames(detections), 1):
        with op.frame_context(BLANK):
            tracks = [x for x in tracker(found) if x.state is op.TrackedObjectState.tracked]
        rows += [(frame, x.track_id, *(x.bbox.ltwh() * SCALE), x.score) for x in tracks]
    return np.array(rows)


def mota(truth, tracks):
    """In per cent, at an overlap of 0.5."""
    import motmetrics

    events = motmetrics.MOTAccumulator(auto_id=True)
    for frame in np.unique(truth[:, 0]):
        a, b = (x[x[:, 0] == frame] for x in (truth, tracks))
        iou = box_iou(*(np.hstack([x[:, 2:4], x[:, 2:4] + x[:, 4:6]]) for x in (a, b)))
        events.update(a[:, 1], b[:, 1], np.where(iou < 0.5, np.nan, 1 - iou))
    return 100 * motmetrics.metrics.create().compute(events, metrics=["mota"]).mota.item()
