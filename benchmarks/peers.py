"""Frame to results as a careful user writes it on onnxruntime and OpenVINO.

It imports nothing of axfuse, so that a peer's process holds only what the peer needs.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

# OpenVINO falls back to a stub without its telemetry package, and the others obey variables.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
os.environ.update(NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")

Array = np.ndarray
Engine = Callable[[Array], Array]

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def onnxruntime_session(path: Path, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def onnxruntime_engine(path: Path, threads: int) -> Engine:
    session = onnxruntime_session(path, threads)
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


def openvino_request(path: Path, threads: int) -> Any:
    import openvino

    # Pinned, two one-thread models would share the first core.
    settings = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    return openvino.Core().compile_model(path, "CPU", settings).create_infer_request()


def openvino_engine(path: Path, threads: int) -> Engine:
    request = openvino_request(path, threads)
    return lambda x: request.infer(x, share_inputs=True, share_outputs=True)[0]


ENGINES = {"onnxruntime": onnxruntime_engine, "OpenVINO": openvino_engine}


def detector(
    engine: Engine, size: int, yolox: bool, threshold: float = 0.25, iou: float = 0.45
) -> Callable[[Array], Array]:
    """Gives rows of x0 y0 x1 y1 score class, in the frame's pixels."""
    tensor, unit = np.empty((1, 3, size, size), np.float32), np.float32(1 if yolox else 1 / 255)
    cells = [(x, y, s) for s in (8, 16, 32) for y, x in np.ndindex(size // s, size // s)]
    grid = np.array(cells, np.float32)

    def candidates(raw: Array) -> tuple[Array, Array]:
        if not yolox:
            rows = raw[:, raw[4:].max(axis=0) >= threshold].T
            return rows[:, :4], rows[:, 4:]
        likely = raw[:, 4] >= threshold
        rows, cell = raw[likely], grid[likely]
        boxes = np.hstack([rows[:, :2] + cell[:, :2], np.exp(rows[:, 2:4])]) * cell[:, 2:]
        return boxes, rows[:, 5:] * rows[:, 4:5]

    def detect(frame: Array) -> Array:
        scale = size / max(frame.shape[:2])
        height, width = (round(side * scale) for side in frame.shape[:2])
        top, left = (0, 0) if yolox else ((size - height) // 2, (size - width) // 2)
        tensor.fill(114 * unit)
        planes = tensor[0] if yolox else tensor[0, ::-1]
        for plane, pixels in zip(
            planes, cv2.split(cv2.resize(frame, (width, height))), strict=True
        ):
            np.multiply(pixels, unit, plane[top : top + height, left : left + width])
        boxes, table = candidates(engine(tensor)[0])
        scores, classes = table.max(axis=1), table.argmax(axis=1)
        corners, sizes = (
            (boxes[:, :2] - boxes[:, 2:] / 2 - (left, top)) / scale,
            boxes[:, 2:] / scale,
        )
        listed = np.hstack([corners, sizes]).tolist(), scores.tolist(), classes.tolist()
        kept = list(cv2.dnn.NMSBoxesBatched(*listed, threshold, iou))[:300]
        inside = np.hstack([corners, corners + sizes]).clip(0, frame.shape[1::-1] * 2)
        return np.column_stack([inside, scores, classes])[kept]

    return detect


def classifier(engine: Engine) -> Callable[[Array], tuple[Array, Array]]:
    """Gives the five best probabilities and their classes."""
    tensor = np.empty((1, 3, 224, 224), np.float32)
    levels = (np.arange(256) / 255 - np.c_[list(MEAN)]) / np.c_[list(DEVIATION)]
    tables = levels.astype(np.float32)

    def classify(frame: Array) -> tuple[Array, Array]:
        height, width = (side * 256 // min(frame.shape[:2]) for side in frame.shape[:2])
        top, left = (height - 224) // 2, (width - 224) // 2
        crop = cv2.resize(frame, (width, height))[top : top + 224, left : left + 224]
        for plane, pixels, table in zip(tensor[0], cv2.split(crop)[::-1], tables, strict=True):
            cv2.LUT(pixels, table, plane)
        logits = engine(tensor)[0]
        weights, best = np.exp(logits - logits.max()), np.argsort(-logits)[:5]
        return weights[best] / weights.sum(), best

    return classify


def network(engine: Engine, size: int, rgb: bool) -> Callable[[Array], Array]:
    """Gives the model's own output for the whole frame."""
    tensor = np.empty((1, 3, size, size), np.float32)
    planes = tensor[0, ::-1] if rgb else tensor[0]

    def run(frame: Array) -> Array:
        for plane, pixels in zip(planes, cv2.split(cv2.resize(frame, (size, size))), strict=True):
            np.multiply(pixels, np.float32(1 / 255), plane)
        return engine(tensor)

    return run


def quantize_for_onnxruntime(
    source: Path, output: Path, samples: list[Array], tail: list[str], has_vnni: bool
) -> None:
    """Per channel, with the decoding left in float, and 7-bit weights where 8 would saturate."""
    import onnx
    from onnxruntime import quantization

    model = onnx.load(source)
    if model.opset_import[0].version < 13:  # Per-channel scales came with opset 13.
        model = onnx.version_converter.convert_version(model, 13)
    feeds = iter({model.graph.input[0].name: x} for x in samples)

    class Reader:
        def get_next(self) -> Any:
            return next(feeds, None)

    quantization.quantize_static(
        model,
        output,
        Reader(),
        per_channel=True,
        reduce_range=not has_vnni,
        activation_type=quantization.QuantType.QUInt8,
        nodes_to_exclude=tail,
    )


def quantize_for_openvino(
    source: Path, output: Path, samples: list[Array], tail: list[str]
) -> None:
    import nncf
    import openvino

    quantized = nncf.quantize(
        openvino.Core().read_model(source),
        nncf.Dataset(samples),
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(samples),
        ignored_scope=nncf.IgnoredScope(names=tail, validate=False),
    )
    openvino.save_model(quantized, output, compress_to_fp16=False)


def input_names(source: Path) -> list[str]:
    import onnx

    return [x.name for x in onnx.load(source).graph.input]


def quantize_transformer_for_onnxruntime(source: Path, output: Path) -> None:
    """Dynamic int8 for the linear layers. Convolutions stay in float, where they are faster."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(source)
    del model.graph.value_info[
        :
    ]  # The tool transposes a Gemm's weights, but not their stated shape.
    quantize_dynamic(model, output, ["MatMul", "Gemm"], per_channel=True)


def quantize_transformer_for_openvino(
    source: Path, output: Path, samples: list[dict[str, Array]]
) -> None:
    import nncf
    import openvino

    model = openvino.Core().read_model(source)
    model.reshape({name: x.shape for name, x in samples[0].items()})
    quantized = nncf.quantize(
        model,
        nncf.Dataset(samples),
        model_type=nncf.ModelType.TRANSFORMER,
        subset_size=len(samples),
    )
    openvino.save_model(quantized, output, compress_to_fp16=False)
