"""Strategies for pipelines."""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st
from onnx import ModelProto, TensorProto

from axfuse import compiler
from axfuse.ir.dialects.onnx.reader import from_onnx
from axfuse.ir.dialects.vision.color_formats import CHANNELS
from axfuse.ir.dialects.vision.image import Image
from axfuse.ir.types import Array
from axfuse.passes.testing import yolo
from axfuse.passes.testing.inputs import seeds
from axfuse.passes.testing.models import with_postamble, with_preamble
from axfuse.passes.testing.network import Network
from axfuse.runtime import op
from axfuse.runtime.models.onnx import OnnxModel
from axfuse.runtime.tracking.algorithms import ALGORITHMS

_COLORS = st.sampled_from(["RGB", "BGR", "GRAY", "RGBA", "BGRA"])
_FILTERS = st.sampled_from(["bilinear", "nearest", "bicubic", "area", "lanczos", "antialias"])
_FLAGS = st.booleans()
_SIDES = st.integers(1, 24)
_THRESHOLDS = st.sampled_from([0.25, 0.0, 0.001, 0.5, 0.9, 1.0])


def pipelines() -> st.SearchStrategy[op.Seq]:
    """Pipelines that take any image: preprocessing, alone or before a model, or a whole task."""
    return st.one_of(preprocessors(), before_a_model(), whole_detectors(), other_tasks())


@st.composite
def preprocessors(draw: st.DrawFn) -> op.Seq:
    """A colour conversion and then image operators, in any order that can run."""
    return op.seq(*_preprocessing(draw).steps)


def detectors() -> st.SearchStrategy[op.Seq]:
    """A detector's tail and its decoder, behind a device that passes on the tensors it is given."""
    return _yolo_tails() | _face_tails()


@st.composite
def _yolo_tails(draw: st.DrawFn) -> op.Seq:
    form = draw(yolo_forms())
    return op.seq(with_postamble(from_onnx(form.tail()).graph, draw(seeds)), _decoder(draw, form))


@st.composite
def _face_tails(draw: st.DrawFn) -> op.Seq:
    net, cfg = Network(), {"min_sizes": [[8]], "steps": [8]}
    maps = [net.input(1, width, 3, 4) for width in draw(st.permutations([4, 2, 10]))]
    outputs = [net.Reshape(net.Transpose(x, perm=[0, 2, 3, 1]), [1, 12, -1]) for x in maps]
    decoder = op.decode_retina_face(32, 24, draw(_THRESHOLDS), cfg, draw(st.booleans()))
    return op.seq(with_postamble(from_onnx(net.model(*outputs)).graph, draw(seeds)), decoder)


@st.composite
def classifiers(draw: st.DrawFn) -> op.Seq:
    """A classifier's tail and `top_k`, behind a device that passes on the logits it is given."""
    net, classes = Network(), draw(st.sampled_from([10, 1, 2, 100]))
    scores = net.Flatten(net.input(1, classes, 1, 1))
    place = draw(st.sampled_from(["pipeline", "model", "nowhere"]))
    model = net.model(net.Softmax(scores, axis=1) if place == "model" else scores)
    axes, largest = st.sampled_from([None, -1, 1, 0]), not draw(st.booleans())
    softmax = [op.softmax(draw(axes))] if place == "pipeline" else []
    count = draw(st.integers(1, min(classes, 5)))
    top = op.top_k(count, draw(axes), largest) if count > 1 else op.top1(largest)
    return op.seq(with_postamble(from_onnx(model).graph, draw(seeds)), *softmax, top)


@st.composite
def yolo_forms(draw: st.DrawFn) -> yolo.Yolo:
    sides, flags = st.sampled_from([32, 64, 96]), st.booleans()
    classes = draw(st.sampled_from([1, 2, 3, 37]))
    form = yolo.Yolo(draw(st.sampled_from(yolo.ALGOS)), draw(sides), draw(sides), classes)
    form = replace(form, split=draw(flags))
    if form.algo != "yolov8":
        return form
    return replace(
        form,
        transposed=draw(flags),
        task=draw(st.sampled_from(yolo.TASKS)),
        per_level=draw(flags),
        # A fused sum or sine may differ in the last bit, and these pipelines are held to equality.
        turns_centres=False,
        expectation=draw(st.sampled_from([x for x in yolo.EXPECTATIONS if x != "sum"])),
        bins=draw(st.sampled_from([4, 16])),
    )


def _decoder(draw: st.DrawFn, form: yolo.Yolo) -> op.Operator:
    settings: dict[str, Any] = {
        "confidence_threshold": draw(_THRESHOLDS),
        "max_boxes_pre_nms": draw(st.sampled_from([30000, 5])),
    }
    if form.task in ("detect", "segment"):
        settings["use_multi_label"] = draw(st.booleans())
    return form.decoder(name="decode", **settings)


@st.composite
def whole_detectors(draw: st.DrawFn, oriented: st.SearchStrategy[bool] = _FLAGS) -> op.Seq:
    if draw(oriented):
        form, boxes = yolo.Yolo(bins=4, task="obb", turns_centres=False), "xywhr"
    else:
        form, boxes = yolo.Yolo(draw(st.sampled_from(yolo.ALGOS)), bins=4), "xyxy"
    metric = "probiou" if boxes == "xywhr" and draw(_FLAGS) else "iou"
    algo = draw(st.sampled_from([None, "greedy", "fast"]))
    return op.seq(
        op.color_convert("RGB", "BGR"),
        *([_warp(draw)] if draw(_FLAGS) else []),
        op.letterbox(form.width, form.height, _fill(draw), name="fit"),
        op.to_tensor(),
        _compiled(form).copy(),
        _decoder(draw, form),
        op.nms(
            draw(_THRESHOLDS),
            draw(_FLAGS),
            algo=algo,
            box_format=boxes,
            iou_metric=metric,
            name="nms",
        ),
        op.to_image_space(box_format=boxes),
        op.ax_obb() if boxes == "xywhr" else op.ax_detection(),
        *_using_objects(draw, op.crop_rotated_roi() if boxes == "xywhr" else op.crop_roi()),
    )


def _using_objects(draw: st.DrawFn, crop: op.Operator) -> list[op.Operator]:
    choices: list[list[op.Operator]] = [
        [],
        [op.filter(min_width=0.1)],
        [op.split(min_score=0.5)],
        [op.top_k(2), op.for_each("crops", crop, op.resize(4, 4), op.to_tensor())],
        [op.tracker(draw(st.sampled_from(list(ALGORITHMS))))],
    ]
    return choices[draw(st.integers(0, len(choices) - 1))]


@st.composite
def other_tasks(draw: st.DrawFn) -> op.Seq:
    """Depth, classes, text or a name, from a model that gives back the image it gets."""
    net, gallery = Network(), {"flat": np.ones(8), "ramp": np.arange(8)}
    model = with_preamble(from_onnx(net.model(net.input(1, 3, 6, 8))).graph, draw(seeds), 0, 1)
    green = op.itemgetter(0), op.itemgetter(1)
    choices: list[list[op.Operator]] = [
        [*green, op.ax_depth_map()],
        [*green, op.decode_lprnet(tuple("abcde-"))],
        [op.decode_semantic_segmentation(3), op.ax_semantic_segmentation()],
        [*green, op.itemgetter(3), op.ax_embedding(draw(_FLAGS)), op.match_gallery(gallery)],
    ]
    after = choices[draw(st.integers(0, len(choices) - 1))]
    return op.seq(
        op.color_convert("RGB", "BGR"),
        op.letterbox(8, 6, _fill(draw)),
        op.to_tensor(),
        model,
        *after,
    )


@cache
def _compiled(form: yolo.Yolo) -> Any:
    noise = np.random.default_rng(0).random((2, 3, form.height, form.width), np.float32)
    return compiler.quantize(form.whole(), list(noise))


class _Prepared(NamedTuple):
    steps: list[op.Operator]
    sample: Image
    """What the steps make of one frame. Its size is that of every frame's result."""


def _preprocessing(draw: st.DrawFn) -> _Prepared:
    frame = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    steps: list[op.Operator] = []
    sample, sized = Image.from_array(frame, "BGR"), False

    def add(step: op.Operator) -> None:
        nonlocal sample
        steps.append(step)
        sample = step(sample)

    add(op.color_convert(draw(_COLORS), "BGR"))
    # Most pipelines move pixels first and compute later. The last list mixes the two.
    moves, computes = (
        ["fit", "crop", "color", "warp"],
        ["layout", "dtype", "scale", "scale", "contrast"],
    )
    kinds = [*draw(st.lists(st.sampled_from(moves), max_size=2)), "fit"]
    kinds += draw(st.lists(st.sampled_from(moves), max_size=2))
    kinds += draw(st.lists(st.sampled_from(computes), max_size=3))
    kinds += draw(st.lists(st.sampled_from(moves + computes), max_size=2))
    for kind in kinds:
        if kind == "fit":
            add(_fit(draw))
            sized = True
        elif kind == "crop" and sized:
            width, height = (draw(st.integers(1, side)) for side in sample.extent)
            add(op.center_crop((height, width)))
        elif kind == "crop":
            add(op.resize(size=draw(st.integers(1, 8)), interpolation=draw(_FILTERS)))
        elif kind == "color" and sample.layout == "HWC":
            add(op.color_convert(draw(_COLORS)))
        elif kind == "warp":
            add(_warp(draw, draw(st.none() | _COLORS) if sample.layout == "HWC" else None))
        elif kind == "contrast":
            add(op.contrast_normalize())
        elif kind == "layout":
            scales = sample.dtype == np.uint8 and not draw(st.booleans())
            add(op.to_tensor() if scales else op.to_image_tensor())
        elif kind == "dtype":
            add(op.to_dtype(draw(st.sampled_from(["float32", "uint8"])), draw(st.booleans())))
        elif kind == "scale":
            add(_scaling(draw, sample))
    return _Prepared(steps, sample)


def _fit(draw: st.DrawFn) -> op.Operator:
    width, height = draw(_SIDES), draw(_SIDES)
    if not draw(st.booleans()):
        return op.letterbox(
            width, height, _fill(draw), align=draw(st.sampled_from([None, "top_left"]))
        )
    method = draw(_FILTERS)
    centred = method in ("area", "antialias") or not draw(st.booleans())
    return op.resize(width, height, half_pixel_centers=centred, interpolation=method)


def _warp(draw: st.DrawFn, color: str | None = None) -> op.Operator:
    """It keeps the size of any frame, or gives all frames one size."""
    if draw(_FLAGS):
        return op.barrel_correct((9, 8, 4, 5), (-0.2, 0.1, 0.01, 0, 0), dst_format=color)
    matrix = (0.9, draw(st.sampled_from([0, 0.3])), -1.5, -0.2, 1.1, 0.25, 0.002, 0, 1)
    return op.perspective(matrix, draw(_SIDES), draw(_SIDES), color)


def _fill(draw: st.DrawFn) -> tuple[int, ...]:
    return draw(st.sampled_from([(114,), (0, 128, 255), (200, 31, 7, 90)]))


def _scaling(draw: st.DrawFn, sample: Image) -> op.Operator:
    count = draw(st.sampled_from([CHANNELS[sample.color], 1]))
    addends, divisors = (
        tuple(draw(st.sampled_from(values)) for _ in range(count))
        for values in ([0.485, 0.0, -1.0, 127.5], [0.229, 1.0, -2.0, 255.0])
    )
    if draw(st.booleans()):
        return op.linear_scaling(divisors, addends, sample.layout)
    return op.normalize(addends, divisors, sample.layout)


@st.composite
def before_a_model(draw: st.DrawFn) -> op.Seq:
    steps, sample = _preprocessing(draw)
    if sample.ndim == 2:
        steps.append(op.to_image_tensor())
        sample = steps[-1](sample)
    preamble = _preamble(draw, sample)
    # The codes span what the device gets, so that one grey level shows.
    levels: Array = OnnxModel(preamble.SerializeToString())(sample)
    low, high = min(float(levels.min()), 0), max(float(levels.max()), 0)
    model = with_preamble(from_onnx(preamble).graph, draw(seeds), low, high if high > low else 1)
    return op.seq(op.seq(*steps), model)


def _preamble(draw: st.DrawFn, sample: Image) -> ModelProto:
    """From a tensor like `sample` to float NCHW, by steps that take pixels one by one."""
    net, channels = Network(seed=draw(seeds)), sample.channels
    x = net.input(1, *sample.shape, dtype=sample.dtype)
    x = net.Cast(x, to=TensorProto.FLOAT) if sample.dtype == np.uint8 else x
    x = net.Transpose(x, perm=[0, 3, 1, 2]) if sample.layout == "HWC" else x
    for step in draw(st.lists(st.sampled_from(["normalize", "swap", "focus"]), unique=True)):
        if step == "normalize":
            mean, deviation = net.weights(2, 1, channels, 1, 1)
            x = net.Div(net.Sub(x, mean), 0.25 + abs(deviation))
        elif step == "swap":
            x = net.Gather(x, list(reversed(range(channels))), axis=1)
        elif min(sample.extent) > 1:
            stops = [side - side % 2 for side in sample.extent[::-1]]
            corners = ([0, 0], [1, 0], [0, 1], [1, 1])
            x = net.Concat(*(net.Slice(x, at, stops, [2, 3], [2, 2]) for at in corners), axis=1)
            channels *= 4
    return net.model(x)
