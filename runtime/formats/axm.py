"""The .axm format: a compiled model's host graphs and device programs. See docs/formats.md."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from axfuse.ir.device.boundary import Depad, Dequantize, DeviceSegment, Pad, Quantize, Transfer
from axfuse.ir.errors import FormatError
from axfuse.ir.graph import Builder, Graph, Node, Value
from axfuse.ir.model import Model
from axfuse.ir.onnx.host import HostSegment
from axfuse.ir.onnx.reader import from_onnx
from axfuse.ir.onnx.writer import to_onnx
from axfuse.ir.types import TensorType
from axfuse.runtime.formats import archive, program
from axfuse.runtime.formats.archive import MANIFEST, Members
from axfuse.runtime.formats.embedded import parse_onnx
from axfuse.runtime.formats.manifest import check_version, checked_member, checksums, parse
from axfuse.runtime.formats.table import Table

FORMAT = "axfuse-model"
VERSION = "1.0"
_OWN_MEMBER = re.compile(r"manifest\.toml|step\d+\.(onnx|json|bin)")


def write(model: Model, path: str | os.PathLike[str], *, directory: bool = False) -> None:
    path, members = Path(path), encode(model)
    if not directory:
        return archive.write_file(path, archive.pack(members))
    if path.is_dir() and not all(_OWN_MEMBER.fullmatch(entry.name) for entry in path.iterdir()):
        raise FileExistsError(f"{path} holds more than a compiled model; choose another folder")
    archive.write_folder(path, members)


def encode(model: Model) -> Members:
    graph = model.graph
    numbers = {value: number for number, value in enumerate(graph.inputs)}
    members: dict[str, bytes] = {}
    steps: list[dict[str, Any]] = []
    for node in graph.nodes:
        operator, stem = node.operator, f"step{len(steps)}"
        if isinstance(operator, HostSegment):
            files = {"graph": (f"{stem}.onnx", to_onnx(operator.graph).SerializeToString())}
            kind, inputs, outputs = "host", node.inputs, node.outputs
        elif isinstance(operator, DeviceSegment):
            text, weights = program.encode(operator)
            files = {"program": (f"{stem}.json", text), "weights": (f"{stem}.bin", weights)}
            kind, (inputs, outputs) = "device", _float_ends(graph, node)
        else:
            assert isinstance(operator, Transfer)  # A device step implies these.
            continue
        step = {"kind": kind, "name": operator.name, "inputs": [numbers[x] for x in inputs]}
        steps.append(step | {key: member for key, (member, _) in files.items()})
        members.update(files.values())
        numbers.update({value: number for number, value in enumerate(outputs, len(numbers))})
    manifest = {
        "format": FORMAT,
        "schema_version": VERSION,
        "name": model.name,
        "output_names": model.output_names,
        "results": [numbers[value] for value in graph.outputs],
        "inputs": [
            {"name": x.name, "dtype": str(x.type.dtype), "shape": x.type.dims} for x in graph.inputs
        ],
        "steps": steps,
        "compilation": dict(model.compilation),
        "metadata": dict(model.metadata),
        "sha256": checksums(members),
    }
    return {MANIFEST: tomli_w.dumps(manifest).encode(), **members}


def _float_ends(graph: Graph, segment: Node) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
    """What a segment's Quantize nodes read, and what its Dequantize nodes give."""
    inputs, outputs = segment.inputs, segment.outputs
    for _ in range(2):
        inputs = tuple(graph.producers[value].inputs[0] for value in inputs)
        outputs = tuple(graph.readers[value][0].output for value in outputs)
    return inputs, outputs


def decode(members: Members) -> Model:
    manifest = parse(members, MANIFEST)
    if manifest.entries.get("format") != FORMAT:
        raise FormatError(f"its {MANIFEST} does not describe an axfuse model")
    check_version(manifest, VERSION)

    def member(step: Table, key: str) -> bytes:
        return checked_member(manifest, members, step.get(key, str))

    builder = Builder()
    values = [builder.input(_input_type(x), x.get("name", str)) for x in manifest.tables("inputs")]
    for step in manifest.tables("steps"):
        kind, name, inputs = (
            step.get("kind", str),
            step.get("name", str),
            step.pick("inputs", values),
        )
        if kind == "host":
            graph = from_onnx(parse_onnx(member(step, "graph"), step.get("graph", str))).graph
            values += builder.node(HostSegment(graph, name=name), *inputs).outputs
        elif kind == "device":
            text, weights = member(step, "program"), member(step, "weights")
            segment = program.decode(text, weights, step.get("program", str), name)
            values += _add_device_step(builder, segment, inputs)
        else:
            raise FormatError(f"{step.place}: no step is of kind {kind!r}")
    metadata = manifest.table("metadata")
    return Model(
        builder.finish(*manifest.pick("results", values)),
        tuple(manifest.many("output_names", str)),
        manifest.get("name", str),
        {key: metadata.get(key, str) for key in metadata.entries},
        manifest.table("compilation").entries,
    )


def _add_device_step(builder: Builder, segment: DeviceSegment, inputs: list[Value]) -> list[Value]:
    buffers = [
        builder.add(Pad(info), builder.add(Quantize(info), value))
        for info, value in zip(segment.inputs, inputs, strict=True)
    ]
    results = zip(segment.outputs, builder.node(segment, *buffers).outputs, strict=True)
    return [builder.add(Dequantize(info), builder.add(Depad(info), x)) for info, x in results]


def _input_type(entry: Table) -> TensorType:
    return TensorType(np.dtype(entry.get("dtype", str)), tuple(entry.many("shape", int)))
