"""Gathers what the page shows, and writes it."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import jinja2

from axfuse.cli.recipe import Recipe
from axfuse.cli.report import layout
from axfuse.cli.report.boxes import Box, boxes_of, condensed
from axfuse.cli.report.chart import chart_of
from axfuse.cli.report.photos import compare
from axfuse.cli.source import Source
from axfuse.compiler.api import QuantizedModel, estimate
from axfuse.compiler.cost.estimate import Estimate
from axfuse.compiler.report.comparison import COLLAPSED_DB, EXACT_DB
from axfuse.ir.errors import CompileError
from axfuse.runtime.formats.archive import write_file
from axfuse.runtime.models.metadata import class_names

_MOST_BOXES = 320


def write_report(
    path: Path,
    source: Source,
    quantized: QuantizedModel,
    recipe: Recipe | None,
    photos: Sequence[Path],
) -> None:
    """Photos are shown if `recipe` turns them into results."""
    placement, report = quantized.placement, quantized.report
    if placement is None:
        raise ValueError("a report needs the result of compiler.quantize")
    pictures = []
    if recipe and recipe.after:
        sides = {"float": recipe.around(source.operator), "quantized": recipe.around(quantized)}
        pictures = compare(sides, photos, class_names(quantized.model.metadata))
    boxes = boxes_of(placement)
    drawn = condensed(boxes, _MOST_BOXES)
    page = _template().render(
        source=source.path.name,
        model=quantized.model,
        outputs=zip(quantized.model.output_names, quantized.model.graph.outputs, strict=True),
        placement=placement,
        report=report,
        groups=sorted(report.groups, key=lambda x: (not x.collapsed, x.snr_db)),
        chart=report.layers and chart_of(report.layers, [box.name for box in boxes]),
        remedy=_suggested_on_host(quantized),
        boxes=boxes,
        is_condensed=len(drawn) < len(boxes),
        columns=layout.lay_out(drawn),
        host=_by_reason(boxes),
        pictures=pictures,
        estimate=_estimate(quantized),
        errors={x.name: x.snr_db for x in report.layers},
    )
    # A file's name need not be valid Unicode.
    write_file(path, page.encode(errors="replace"))


def _estimate(quantized: QuantizedModel) -> Estimate | None:
    """A vendor's binary shows no layers, and a model may have none on the device."""
    with suppress(CompileError):
        return estimate(quantized)
    return None


def _suggested_on_host(quantized: QuantizedModel) -> list[str]:
    """The present `keep_on_host`, and the names that would move the worst layer there too."""
    more = [name for layer in quantized.report.layers[:1] for name in layer.keep_on_host]
    return [*quantized.config.keep_on_host, *more] if more else []


def _as_options(names: Sequence[str]) -> str:
    return " ".join(f"--keep-on-host={shlex.quote(name)}" for name in names)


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
    environment.filters["as_options"] = _as_options
    environment.globals.update(
        BOX_WIDTH=layout.BOX_WIDTH, BOX_HEIGHT=layout.BOX_HEIGHT, COLLAPSED_DB=COLLAPSED_DB
    )
    return environment.get_template("page.html")
