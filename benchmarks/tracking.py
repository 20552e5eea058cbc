"""Each tracker's accuracy, its time for 50 objects, and its memory over many frames.

./dev bench tracking [FRAMES]
"""

import itertools
import statistics
import sys
import time
from pathlib import Path

import psutil
from common import DATA, full_hd_frames, machine, use_threads

from axfuse.runtime import op

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.tracks import ALGOS, as_frames, crowd, detected, mota, read_mot, run


def milliseconds(tracker: op.Tracker) -> float:
    """The median, with a 1080p photo as the frame."""
    (picture,), times = full_hd_frames(1), []
    for found in as_frames(detected(crowd(56, 300))):  # A tenth are missed.
        start = time.thread_time()
        tracker(found, picture)
        times.append(time.thread_time() - start)
    return 1000 * statistics.median(times)


def growth(tracker: op.Tracker, count: int) -> float:
    """Resident megabytes gained after the first tenth. Every 20th frame brings new objects."""
    scenes = [as_frames(detected(crowd(5, 20, seed))) for seed in range(50)]
    frames, sizes = itertools.cycle(itertools.chain(*scenes)), []
    picture = full_hd_frames(1)[0][:48, :64]
    for part in (count // 10, count - count // 10):
        for found in itertools.islice(frames, part):
            tracker(found, picture)
        sizes.append(psutil.Process().memory_info().rss)
    return (sizes[1] - sizes[0]) / 2**20


def main(count: int) -> None:
    use_threads(1)
    sequences = {
        path.name.removesuffix(".gt.txt"): (
            read_mot(path),
            read_mot(str(path).replace(".gt.", ".det.")),
        )
        for path in sorted(DATA.glob("tracks/*.gt.txt"))
    }
    sequences["generated"] = (truth := crowd(20, 300), detected(truth))
    print(machine())
    others = [op.tracker("sort", max_age=1), op.tracker("tracktrack", use_cmc=False)]
    for tracker in [*map(op.tracker, ALGOS), *others]:
        print(tracker)
        for name, (truth, detections) in sequences.items():
            tracker.reset()
            print(f"  MOTA on {name}: {mota(truth, run(tracker, detections)):.1f}")
        tracker.reset()
        print(f"  {milliseconds(tracker):.2f} ms a frame")
        if tracker not in others:
            print(f"  {growth(tracker, count):+.1f} MB over {count:,} frames", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
