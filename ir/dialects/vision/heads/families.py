"""Each family of detectors, as the parameters of `decode_head`."""

from collections.abc import Mapping
from typing import Any

_FACES = {"num_classes": 1, "num_keypoints": 5}

FAMILIES: Mapping[str, Mapping[str, Any]] = {
    "detr": {
        "outputs": ("classes", "box"),
        "coding": "centre",
        "normalized": True,
        "activation": "softmax",
        "background": "last",
    },
    "rt_detr": {"outputs": ("box classes",), "coding": "centre", "normalized": True},
    "ssd": {
        "outputs": ("box", "classes"),
        "coding": "offsets",
        "variances": (0.1, 0.2),
        "activation": "softmax",
        "background": "first",
    },
    "ssd_finished": {"outputs": ("classes", "box"), "normalized": True, "background": "first"},
    "retinaface": {
        **_FACES,
        "outputs": ("box", "classes", "keypoints"),
        "coding": "offsets",
        "variances": (0.1, 0.2),
        "strides": (8, 16, 32),
        "anchor_sizes": ((16, 16, 32, 32), (64, 64, 128, 128), (256, 256, 512, 512)),
        "cell_offset": 0.5,
        "background": "first",
    },
    "scrfd": {
        **_FACES,
        "outputs": ("classes", "box", "keypoints"),
        "coding": "distances",
        "anchors_per_cell": 2,
    },
    "yunet": {
        **_FACES,
        "outputs": ("classes", "objectness", "box", "keypoints"),
        "coding": "offsets",
        "powers": (0.5, 0.5),
    },
    "nanodet": {
        "outputs": ("classes", "box"),
        "coding": "distances",
        "bins": 8,
        "cell_offset": 0.5,
    },
    "nanodet_plus": {"outputs": ("classes box",), "coding": "distances", "bins": 8},
    "yolov5_raw": {
        "outputs": ("box objectness classes",),
        "coding": "yolov5",
        "anchor_sizes": (
            (10, 13, 16, 30, 33, 23),
            (30, 61, 62, 45, 59, 119),
            (116, 90, 156, 198, 373, 326),
        ),
        "activation": "sigmoid",
    },
    "yolox_raw": {"outputs": ("box objectness classes",), "coding": "offsets"},
    "fastestdet": {
        "outputs": ("objectness box classes",),
        "coding": "fastestdet",
        "powers": (0.6, 0.4),
    },
}
