"""A compiled model as plain data, and the lines that `compile` and `inspect` both print."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from axfuse.ir.dialects.device.boundary import Segment, Transfer
from axfuse.ir.graph import Node
from axfuse.ir.model import Model
from axfuse.ir.types import TensorType


def describe_model(model: Model) -> dict[str, Any]:
    graph, settings = model.graph, dict(model.compilation)
    return {
        "name": model.name,
        "inputs": describe_tensors([x.name for x in graph.inputs], [x.type for x in graph.inputs]),
        "outputs": describe_tensors(model.output_names, [x.type for x in graph.outputs]),
        "partition": [_part(x) for x in graph.nodes if not isinstance(x.operator, Transfer)],
        "input_ranges": dict(settings.pop("input_ranges", {})),
        "compilation": settings,
        "metadata": dict(model.metadata),
    }


def describe_tensors(names: Sequence[str], types: Sequence[TensorType]) -> list[dict[str, Any]]:
    return [
        {"index": index, "name": name, "dtype": str(x.dtype), "shape": x.shape}
        for index, (name, x) in enumerate(zip(names, types, strict=True))
    ]


def tensor_line(tensor: Mapping[str, Any]) -> str:
    shape = "x".join("?" if size is None else str(size) for size in tensor["shape"] or ())
    return f"{tensor['index']}: {tensor['name']!r} {tensor['dtype']} {shape}".rstrip()


def partition_line(parts: Sequence[Mapping[str, Any]]) -> str:
    steps = (
        x["where"] + ("" if x["nodes"] is None else f" ({x['nodes']} node{'s' * (x['nodes'] > 1)})")
        for x in parts
    )
    runs = ((step, len(list(alike))) for step, alike in groupby(steps))
    return "partition: " + " -> ".join(f"{n} x {x}" if n > 1 else x for x, n in runs)


def range_lines(ranges: Mapping[str, Sequence[float]]) -> list[str]:
    return [
        f"calibrated range of {x!r}: {low:.4g}..{high:.4g}" for x, (low, high) in ranges.items()
    ]


def _part(node: Node) -> dict[str, Any]:
    step = node.operator
    inside = getattr(step, "graph", None) or getattr(step, "program", None)
    nodes = getattr(inside, "nodes", None)  # A sidecar or a vendor's binary has none to count.
    return {
        "name": step.name or step.kind(),
        "where": "device" if isinstance(step, Segment) else "host",
        "nodes": None if nodes is None else len(nodes),
    }
