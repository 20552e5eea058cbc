"""Gathers what the page shows, and writes it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path

import jinja2

from axfuse.cli.metadata import class_names
from axfuse.cli.report import layout
from axfuse.cli.report.boxes import Box, boxes_of, condensed
from axfuse.cli.report.chart import chart_of
from axfuse.cli.report.photos import compare
from axfuse.compiler.api import QuantizedModel
from axfuse.compiler.comparison import COLLAPSED_DB, EXACT_DB
from axfuse.compiler.pytorch.frontend import is_pytorch
from axfuse.ir.operator import Operator
from axfuse.runtime import op
from axfuse.runtime.formats.archive import write_file

_MOST_BOXES = 320


def write_report(
    path: Path,
    source_model_path: Path,
    quantized: QuantizedModel,
    pipeline_for: Callable[[Operator], Operator | None] | None,
    photos: Sequence[Path],
) -> None:
    """`pipeline_for` puts a model into the whole pipeline from a photo to its results."""
    placement, report = quantized.placement, quantized.report
    if placement is None:
        raise ValueError("a report needs the result of compiler.quantize")
    pictures = []
    if photos and pipeline_for and (int8 := pipeline_for(quantized)) is not None:
        source = pipeline_for(_float_model(source_model_path))
        assert source is not None
        names = dict(enumerate(class_names(quantized.model.metadata)))
        pictures = compare({"float": source, "int8": int8}, photos, names)
    boxes = boxes_of(placement)
    drawn = condensed(boxes, _MOST_BOXES)
    page = _template().render(
        source=Path(source_model_path).name,
        model=quantized.model,
        outputs=zip(quantized.model.output_names, quantized.model.graph.outputs, strict=True),
        placement=placement,
        report=report,
        groups=sorted(report.groups, key=lambda x: (not x.collapsed, x.snr_db)),
        chart=report.layers and chart_of(report.layers, [box.name for box in boxes]),
        boxes=boxes,
        is_condensed=len(drawn) < len(boxes),
        columns=layout.lay_out(drawn),
        host=_by_reason(boxes),
        pictures=pictures,
    )
    # A file's name need not be valid Unicode.
    write_file(Path(path), page.encode(errors="replace"))


def _float_model(path: Path) -> Operator:
    return op.pt2_model(path) if is_pytorch(path) else op.onnx_model(path)


def _by_reason(boxes: Sequence[Box]) -> dict[str, list[Box]]:
    grouped = defaultdict(list)
    for box in boxes:
        if box.place == "host":
            grouped[box.note].append(box)
    return grouped


def _template() -> jinja2.Template:
    folder = files("axfuse.cli.report")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["decibels"] = lambda x: "exact" if x >= EXACT_DB else f"{x:.1f} dB"
    environment.globals.update(
        BOX_WIDTH=layout.BOX_WIDTH, BOX_HEIGHT=layout.BOX_HEIGHT, COLLAPSED_DB=COLLAPSED_DB
    )
    return environment.get_template("page.html")
