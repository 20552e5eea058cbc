"""Train the demo detector on drawn scenes, export it and measure the exported file.

Run `python tools/train_demo.py`. It needs the `torch` extra, and uses one CPU core.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import torch
from demo_model import BINS, SIZE, STRIDES, Detector, export
from torch import Tensor
from torch.nn import functional

from axfuse.cli.demo.scenes import Scene, Shape, draw_scene

BATCH = 16
FRAMES = ((640, 480), (640, 360), (480, 640), (480, 480), (320, 240), (270, 480), (160, 160))
# Low seeds are left to the demo and the tests, so that they show unseen scenes.
TRAINING_SEEDS = range(1_000_000, 1_008_000)
HELD_OUT_SEEDS = range(1000)
COARSE_FROM = 32
"""Boxes with a side of this many pixels belong to the coarse level."""


def letterboxed_scene(seed: int) -> Scene:
    """Draw a scene and fit it to the model's input, between grey borders."""
    width, height = FRAMES[seed % len(FRAMES)]
    scene = draw_scene(seed, width, height)
    scale = SIZE / max(width, height)
    width, height = round(width * scale), round(height * scale)
    left, top = (SIZE - width) // 2, (SIZE - height) // 2
    image = np.full((SIZE, SIZE, 3), 114, np.uint8)
    image[top : top + height, left : left + width] = cv2.resize(scene.image, (width, height))
    boxes = scene.boxes * scale + (left, top, left, top)
    return Scene(image, boxes.astype(np.float32), scene.classes)


def augment(scene: Scene, rng: np.random.Generator) -> Scene:
    """Mirror the scene and shuffle its colour channels, at random."""
    image, boxes = scene.image, scene.boxes.copy()
    for axis in (0, 1):
        if rng.random() < 0.5:
            image = np.asarray(cv2.flip(image, 1 - axis), np.uint8)
            boxes[:, [axis, axis + 2]] = SIZE - boxes[:, [axis + 2, axis]]
    return Scene(image[..., rng.permutation(3)], boxes, scene.classes)


def model_input(scenes: list[Scene]) -> Tensor:
    """Stack the pictures as NCHW RGB in 0..1."""
    pixels = torch.from_numpy(np.stack([scene.image[..., ::-1] for scene in scenes]))
    return pixels.permute(0, 3, 1, 2) / 255


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the intersection over union of boxes whose last axis is x0, y0, x1, y1."""
    shared = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    overlap = shared.clamp(min=0).prod(-1)
    areas = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1)
    return overlap / (areas - overlap)


def assign(detector: Detector, scene: Scene) -> tuple[Tensor, Tensor]:
    """Give each box the anchors near its centre, on the level that suits its size.

    Returns, per anchor, the distances to its box's sides in strides and a one-hot class,
    which is all zeros for background.
    """
    boxes, strides = torch.from_numpy(scene.boxes)[..., None], detector.strides
    before = detector.anchors - boxes[:, :2] / strides
    after = boxes[:, 2:] / strides - detector.anchors
    distances = torch.cat([before, after], 1)
    off_centre = (before - after).abs().amax(1) / 2
    large = (boxes[:, 2:] - boxes[:, :2]).amax(1) >= COARSE_FROM
    eligible = (large == (strides == STRIDES[-1])) & (distances.amin(1) > 0)
    nearest, owner = off_centre.where(eligible, torch.inf).min(0)
    classes = functional.one_hot(torch.from_numpy(scene.classes)[owner], len(Shape))
    return distances[owner, :, torch.arange(len(owner))], classes * (nearest < 1)[:, None]


def loss(detector: Detector, scenes: list[Scene]) -> Tensor:
    """Sum the class, IoU and distribution focal losses, per assigned anchor."""
    targets = [assign(detector, scene) for scene in scenes]
    distances, classes = (torch.stack(part) for part in zip(*targets, strict=True))
    assigned = classes.any(-1)
    wanted = distances[assigned]
    sides, logits = detector.logits(model_input(scenes))
    sides = sides.mT[assigned]

    outward = torch.tensor([-1, -1, 1, 1])
    overlap = iou(detector.distances(sides)[..., 0] * outward, wanted * outward)
    two_nearest_bins = (1 - (wanted[..., None] - torch.arange(BINS)).abs()).clamp(min=0)
    focal = functional.cross_entropy(sides.view(-1, BINS), two_nearest_bins.view(-1, BINS))
    bce = functional.binary_cross_entropy_with_logits(logits.mT, classes.float(), reduction="sum")
    return bce / len(wanted) + 3 * (1 - overlap).mean() + 0.5 * focal


def train(steps: int) -> Detector:
    """Fit a new detector, from fixed seeds."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    scenes = [letterboxed_scene(seed) for seed in TRAINING_SEEDS[: steps * BATCH]]
    detector = Detector()
    optimizer = torch.optim.AdamW(detector.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.008, steps, pct_start=0.1)
    for step in range(1, steps + 1):
        batch = [augment(scenes[i], rng) for i in rng.integers(len(scenes), size=BATCH)]
        error = loss(detector, batch)
        optimizer.zero_grad()
        torch.autograd.backward(error)
        optimizer.step()
        schedule.step()
        if step % 250 == 0:
            print(f"step {step}/{steps}: loss {error.item():.3f}", flush=True)
    return detector


def detections(output: Tensor) -> list[tuple[Tensor, int]]:
    """Return the boxes and classes that score 0.25 and survive suppression, best first."""
    centres, sizes = output[:2].T, output[2:4].T
    boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 1)
    scores, classes = output[4:].max(0)
    kept: list[tuple[Tensor, int]] = []
    for i in scores.argsort(descending=True)[: int((scores >= 0.25).sum())]:
        if all(shape != classes[i] or iou(box, boxes[i]) <= 0.45 for box, shape in kept):
            kept.append((boxes[i], int(classes[i])))
    return kept


def measure(path: Path) -> tuple[float, float]:
    """Return the file's precision and recall at IoU 0.5 on the held-out scenes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    correct = found = present = 0
    for scene in map(letterboxed_scene, HELD_OUT_SEEDS):
        (output,) = session.run(None, {"images": model_input([scene]).contiguous().numpy()})
        boxes, classes = torch.from_numpy(scene.boxes), torch.from_numpy(scene.classes)
        matched = set()
        for box, shape in detections(torch.from_numpy(output[0])):
            overlaps = iou(box, boxes) * (classes == shape)
            if overlaps.max() >= 0.5:
                matched.add(int(overlaps.argmax()))
            found += 1
        correct += len(matched)
        present += len(boxes)
    return correct / max(found, 1), correct / present


def main() -> None:
    """Train, export and report."""
    bundled = Path(__file__).resolve().parents[1] / "cli" / "demo" / "shapes.onnx"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000, help="batches to train on")
    parser.add_argument("--output", type=Path, default=bundled, help="ONNX file to write")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)

    export(train(arguments.steps), arguments.output)
    precision, recall = measure(arguments.output)
    print(f"{len(HELD_OUT_SEEDS)} held-out scenes, IoU 0.5, confidence 0.25:")
    print(f"precision {precision:.4f}, recall {recall:.4f}")


if __name__ == "__main__":
    main()
