"""Shows that a refactor changes nothing: `./dev replay FOLDER` before it, and again after it.

The first run fills FOLDER with generated models and with a record of what each of them, and each
model in AXFUSE_TEST_DATA, compiles to and answers. Later runs compare against that record. Only
public names are used, so any release can make it.
"""

import hashlib
import json
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import hypothesis
import numpy as np
import onnx

from axfuse import compiler
from axfuse.passes.testing import onnx_graphs
from axfuse.runtime import op

DATA = Path(os.environ.get("AXFUSE_TEST_DATA", Path(__file__).parents[2] / "shared"))
GRAPHS, PHOTOS = 200, 4


@dataclass(frozen=True)
class Case:
    """A model, and the pipeline around it. Without preprocessing, it is fed noise."""

    path: Path
    before: list[op.Operator] = field(default_factory=list)
    after: list[op.Operator] = field(default_factory=list)
    config: compiler.CompilerConfig = field(default_factory=compiler.CompilerConfig)


def real_models() -> Iterator[tuple[str, Case]]:
    def rgb(side: int) -> list[op.Operator]:
        return [op.color_convert("RGB", "BGR"), op.letterbox(side, side), op.to_tensor()]

    def boxes(algo: str) -> list[op.Operator]:
        return [op.decode_detections(algo, 80), op.nms(), op.to_image_space()]

    def bgr(side: int) -> list[op.Operator]:
        return [op.letterbox(side, side), op.to_image_tensor(), op.to_dtype()]

    pipelines = {
        "yolov8n": (rgb(640), boxes("yolov8")),
        "yolo11n": (rgb(320), boxes("yolo11")),
        "yolov8n-seg": (rgb(320), [op.decode_segmentation("yolov8", 80)]),
        "yolov5n": (rgb(640), boxes("yolov5")),
        "yolox_nano": (bgr(416), boxes("yolox_raw")),
        "yunet_n": (bgr(320), []),
        "fastestdet": (rgb(352), []),
        "deeplab_mnv2": (rgb(513), []),
    }
    for path in sorted(DATA.glob("models/*.onnx")):
        case = Case(path, *pipelines.get(path.stem, ([], [])))
        if path.stem == "ppocr_cls":
            case = replace(case, config=replace(case.config, input_shapes={"x": (1, 3, 48, 192)}))
        yield path.stem, case
        if path.stem == "yunet_n":
            yield "high effort", replace(case, config=replace(case.config, effort="high"))


def generated_models(folder: Path) -> Iterator[tuple[str, Case]]:
    """They are kept as files, since the strategy that draws them may change too."""
    drawn: dict[bytes, None] = {}

    @hypothesis.settings(max_examples=2 * GRAPHS, derandomize=True, deadline=None, database=None)
    @hypothesis.given(onnx_graphs(max_steps=10))
    def draw(model: onnx.ModelProto) -> None:
        drawn[model.SerializeToString()] = None

    if not any(folder.glob("*.onnx")):
        draw()
        for number, content in enumerate(list(drawn)[-GRAPHS:]):
            (folder / f"graph{number:03}.onnx").write_bytes(content)
    return ((path.stem, Case(path)) for path in sorted(folder.glob("*.onnx")))


def samples(case: Case) -> list[Any]:
    if case.before:
        return sorted(DATA.glob("images/coco/calibration/*.jpg"))[:PHOTOS]
    graph, random = onnx.load(case.path).graph, np.random.default_rng(0)
    weights = {tensor.name for tensor in graph.initializer}
    shapes = [
        case.config.input_shapes.get(x.name)
        or [max(size.dim_value, 1) for size in x.type.tensor_type.shape.dim]
        for x in graph.input
        if x.name not in weights
    ]
    return [tuple(random.random(shape, np.float32) for shape in shapes) for _ in range(PHOTOS)]


def outcome(case: Case) -> dict[str, str]:
    inputs, preprocess = samples(case), op.seq(*case.before) if case.before else None
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.axm")
        try:
            compiler.build(
                case.path, file, calibration=inputs, preprocess=preprocess, config=case.config
            )
        except compiler.CompileError as error:
            return {"refusal": str(error).replace(folder, "")}
        fused = op.seq(*case.before, op.load(file), *case.after).optimized("cpu")
        results = [fused(*x) if isinstance(x, tuple) else fused(x) for x in inputs]
        arrays = [y for x in results for y in (x if isinstance(x, tuple) else [x])]
        return {
            "file": hashlib.sha256(file.read_bytes()).hexdigest(),
            "fused steps": " ".join(node.label for node in fused.graph.nodes),
            "fused results": hashlib.sha256(b"".join(x.tobytes() for x in arrays)).hexdigest(),
        }


def main(folder: Path) -> int:
    warnings.simplefilter("ignore")  # Noise makes poor calibration data, and the compiler says so.
    folder.mkdir(parents=True, exist_ok=True)
    cases = dict((*generated_models(folder), *real_models()))
    outcomes = {name: outcome(case) for name, case in cases.items()}
    if not (record := folder / "record.json").exists():
        record.write_text(json.dumps(outcomes, indent=1))
        print(f"Recorded {len(outcomes)} models in {folder}")
        return 0
    recorded = json.loads(record.read_text())
    changed = [name for name in recorded if outcomes.get(name) != recorded[name]]
    for name in changed:
        print(f"{name}\n  was {recorded[name]}\n  is  {outcomes.get(name)}")
    print(f"{len(recorded) - len(changed)} of {len(recorded)} models are unchanged")
    return int(bool(changed))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
