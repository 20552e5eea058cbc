"""What an evaluation found, as data and as text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

_MOST_ROWS = 100
_OUTPUT_COLUMNS = {
    "agreement": ("agreement", ".1f"),
    "snr_db": ("signal to noise, dB", ".1f"),
    "cosine": ("cosine", ".5f"),
    "lowest_cosine": ("lowest cosine", ".5f"),
    "largest_error": ("largest error", ".3g"),
    "mean_iou": ("mean IoU", ".1f"),
    "equal": ("equal", ".1f"),
}


@dataclass
class Evaluation:
    """Figures are in per cent, unless their name says otherwise. `print` shows them all."""

    task: str
    images: int
    """How many photos or arrays were run."""
    notes: list[str] = field(default_factory=list)
    labels: str | None = None
    """Where they came from."""
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    """Against the labels, for `model` and for `float`."""
    agreements: dict[str, float] = field(default_factory=dict)
    """`agreement`, and any such as `mask_agreement`."""
    outputs: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each array or other plain value, its distance from the float model's."""
    classes: list[dict[str, Any]] = field(default_factory=list)
    """For each class: `class_id`, `label`, `count`, and its own scores and agreements."""

    @property
    def agreement(self) -> float | None:
        """The lowest of all agreements, those of `outputs` included."""
        figures = [*self.agreements.values(), *(x["agreement"] for x in self.outputs.values())]
        return min(figures, default=None)

    def to_dict(self) -> dict[str, Any]:
        """What `axfuse eval --json` prints."""
        data = {key: x for key, x in asdict(self).items() if x or key == "notes"}
        data.pop("agreements", None)
        return data | self.agreements

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self, files: Mapping[str, str] | None = None) -> Iterator[str]:
        """`files` are the names to show for `model` and `float`."""
        files = files or {"model": "the model", "float": "the float model"}
        kind = "samples" if self.task == "outputs" else "photos"
        yield f"{self.images} {kind}, {self.labels or 'no labels'}"
        for side, scores in self.scores.items():
            figures = "  ".join(f"{_words(name)} {value:5.1f}" for name, value in scores.items())
            yield f"  {figures}  {files[side]}"
        for name, value in self.agreements.items():
            yield f"  {_words(name)} {value:.1f} with {files['float']}"
        if self.outputs:
            yield from _table([_output_row(*pair) for pair in self.outputs.items()])
        if len(self.classes) > 1:
            rows = sorted(self.classes, key=_weakness)[:_MOST_ROWS]
            yield from _table([_class_row(x) for x in sorted(rows, key=lambda x: x["class_id"])])
            if len(rows) < len(self.classes):
                yield f"  These are the weakest of {len(self.classes)} classes; the JSON has all."
        yield from (f"note: {note}" for note in self.notes)


def _words(name: str) -> str:
    return name.replace("_", " ")


def _weakness(row: Mapping[str, Any]) -> float:
    scores = row.get("scores", {}).get("model", {})
    return float(next(iter(scores.values()), row.get("agreement", 100)))


def _output_row(name: str, figures: Mapping[str, float]) -> dict[str, str]:
    columns = ((_OUTPUT_COLUMNS[key], value) for key, value in figures.items())
    return {"output": name} | {title: format(value, form) for (title, form), value in columns}


def _class_row(row: Mapping[str, Any]) -> dict[str, str]:
    scores = row.get("scores", {})
    figures = {
        name: x
        for name, x in scores.get("model", {}).items()
        if "50" not in name or name == "mAP50"
    }
    figures |= {f"float {name}": x for name, x in list(scores.get("float", {}).items())[:1]}
    figures |= {name: x for name, x in row.items() if name.endswith("agreement")}
    cells = {_words(name): f"{x:.1f}" for name, x in figures.items()}
    return {"class": row["label"], "count": str(row["count"])} | cells


def _table(rows: Sequence[Mapping[str, str]]) -> Iterator[str]:
    first, *titles = dict.fromkeys(title for row in rows for title in row)
    rows = [{title: title for title in (first, *titles)}, *rows]
    widths = {title: max(len(row.get(title, "")) for row in rows) for title in rows[0]}
    yield ""
    for row in rows:
        cells = (row.get(title, "-").rjust(widths[title]) for title in titles)
        yield "  ".join(["", row[first].ljust(widths[first]), *cells])
