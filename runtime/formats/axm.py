"""The .axm format: a compiled model's host graphs and device programs. See docs/formats.md."""

import copyreg
import os
import re
import warnings
import weakref
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from axfuse.ir.dialects.device.boundary import DeviceSegment, Segment, Transfer, add_segment
from axfuse.ir.dialects.device.foreign import ForeignSegment
from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.dialects.onnx.writer import to_onnx
from axfuse.ir.errors import FormatError
from axfuse.ir.graph import Builder, Graph, Node, Value
from axfuse.ir.model import Model
from axfuse.ir.support.threads import process_lock
from axfuse.ir.types import TensorType
from axfuse.passes.target import TARGETS
from axfuse.runtime.backends.registry import is_backend
from axfuse.runtime.formats import archive, foreign, host, limits, program
from axfuse.runtime.formats.archive import MANIFEST, Members
from axfuse.runtime.formats.manifest import check_version, checked_member, checksums, parse
from axfuse.runtime.formats.table import Table, blaming
from axfuse.runtime.models.pt2 import Pt2Engine, Sidecar

FORMAT = "axfuse-model"
VERSION = "1.0"
_RISKS = {
    "pt2": "a .pt2 sidecar, and opening one can run code",
    "foreign": "a segment that another compiler made, and loading one can run code",
}
_OWN_MEMBER = re.compile(r"manifest\.toml|step\d+\.(onnx|json|bin|pt2|zip)")
_INPUT_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|object")
_KEYS = (
    *("format", "schema_version", "name", "output_names", "results", "inputs", "steps"),
    *("compilation", "metadata", "sha256"),
)
_MEMBER_KEYS = {
    "host": ("graph",),
    "device": ("program", "weights"),
    "pt2": ("program",),
    "foreign": ("files",),
}
_VENDOR_MEMBER = re.compile(r"(.*/)?((model|model_info|compile_config)\.json|kernel_function\.elf)")

_alive: "weakref.WeakValueDictionary[frozenset[tuple[str, str]], Model]"
_alive = weakref.WeakValueDictionary()
_alive_lock = process_lock()


def write(model: Model, path: str | os.PathLike[str], *, directory: bool = False) -> None:
    path, members = Path(path), encode(model)
    if risk := risk_in(model):
        warnings.warn(
            f"whoever loads {path.name} must pass trust=True: it holds {risk}", stacklevel=4
        )
    if not directory:
        return archive.write_file(path, archive.pack(members))
    if path.is_dir() and not all(_OWN_MEMBER.fullmatch(entry.name) for entry in path.iterdir()):
        raise FileExistsError(f"{path} holds more than a compiled model; choose another folder")
    archive.write_folder(path, members)


def risk_in(model: Model) -> str:
    """What it holds that needs `trust`, if anything."""
    kinds = {Sidecar: "pt2", ForeignSegment: "foreign"}
    held = {type(node.operator) for node in model.graph.nodes}
    return next((_RISKS[kind] for cls, kind in kinds.items() if cls in held), "")


def encode(model: Model) -> Members:
    graph = model.graph
    numbers = {value: number for number, value in enumerate(graph.inputs)}
    members: dict[str, bytes] = {}
    steps: list[dict[str, Any]] = []
    for node in graph.nodes:
        operator, stem = node.operator, f"step{len(steps)}"
        keys: dict[str, Any] = {}
        if isinstance(operator, HostSegment):
            files = {"graph": (f"{stem}.onnx", to_onnx(operator.graph).SerializeToString())}
            kind, inputs, outputs = "host", node.inputs, node.outputs
        elif isinstance(operator, Sidecar):
            files = {"program": (f"{stem}.pt2", operator.engine.content)}
            kind, inputs, outputs = "pt2", node.inputs, node.outputs
        elif isinstance(operator, DeviceSegment):
            text, weights = program.encode(operator)
            files = {"program": (f"{stem}.json", text), "weights": (f"{stem}.bin", weights)}
            kind, (inputs, outputs) = "device", _float_ends(graph, node)
        elif isinstance(operator, ForeignSegment):
            keys, content = foreign.encode(operator)
            files = {"files": (f"{stem}.zip", content)}
            kind, (inputs, outputs) = "foreign", _float_ends(graph, node)
        else:
            assert isinstance(operator, Transfer)  # A device step implies these.
            continue
        step = {"kind": kind, "name": operator.name, "inputs": [numbers[x] for x in inputs]}
        steps.append(step | keys | {key: member for key, (member, _) in files.items()})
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
    members = {MANIFEST: tomli_w.dumps(manifest).encode(), **members}
    try:
        decode(members, trust=True)
    except FormatError as error:
        raise FormatError(f"the model could not be loaded from a file: {error}") from error
    return members


def _float_ends(graph: Graph, segment: Node) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
    """What a segment's Quantize nodes read, and what its Dequantize nodes give."""
    inputs, outputs = segment.inputs, segment.outputs
    for _ in range(2):
        inputs = tuple(graph.producers[value].inputs[0] for value in inputs)
        outputs = tuple(graph.readers[value][0].output for value in outputs)
    return inputs, outputs


def decode(members: Members, *, trust: bool = False) -> Model:
    """Equal members give the same model, and so one copy of the weights, while it is in use."""
    manifest = parse(members, MANIFEST)
    if manifest.entries.get("format") != FORMAT:
        raise FormatError(f"its {MANIFEST} does not describe an axfuse model")
    lenient = check_version(manifest, VERSION)
    for step in () if trust else manifest.tables("steps"):
        if risk := _RISKS.get(step.get("kind", str)):
            raise untrusted(f"it holds {risk}")
    content = frozenset(checksums(members).items())
    model = _alive.get(content) or _model(manifest, members, lenient)
    with _alive_lock():
        return _alive.setdefault(content, model)


def _reduce(model: Model) -> Any:
    """A loaded model pickles as its file's members, so that equal ones share their weights."""
    with _alive_lock():
        is_loaded = model in _alive.values()
    # Opening a pickle can run code anyway.
    return (partial(decode, trust=True), (encode(model),)) if is_loaded else model.__reduce_ex__(2)


copyreg.pickle(Model, _reduce)


def untrusted(reason: str) -> FormatError:
    return FormatError(f"{reason}; if you trust its sender, pass trust=True or --trust")


def describe_foreign(members: Members) -> str:
    """What an archive or a folder is, going by its names, when it has no manifest of ours."""
    if any(_OWN_MEMBER.fullmatch(name) for name in members):
        return f"the member {MANIFEST} is missing"
    if any(_VENDOR_MEMBER.fullmatch(name) for name in members):
        return (
            "it was compiled by Axelera's Voyager SDK, whose .axm holds machine code for Metis "
            "hardware and runs only in that SDK; compile the source ONNX model with compiler.build"
        )
    if any(name.endswith("data.pkl") for name in members):
        return "it is a PyTorch checkpoint; export it to ONNX, and compile that with compiler.build"
    return (
        f"it has no {MANIFEST}, so axfuse did not compile it; "
        "make an .axm with `axfuse compile` or compiler.build"
    )


def _model(manifest: Table, members: Members, lenient: bool) -> Model:
    manifest.only(_KEYS, lenient=lenient)
    builder = Builder()
    for entry in manifest.tables("inputs"):
        entry.only(("name", "dtype", "shape"), lenient=lenient)
        builder.input(_input_type(entry), entry.get("name", str))
    _check_distinct([value.name for value in builder.inputs], "input")
    values, steps = list(builder.inputs), manifest.tables("steps")
    _check_distinct([name for step in steps for name in _member_names(step)], "member")
    for step in steps:
        names = _member_names(step)
        kind, name = step.get("kind", str), step.get("name", str)
        own = foreign.KEYS if kind == "foreign" else ()
        step.only(("kind", "name", "inputs", *_MEMBER_KEYS[kind], *own), lenient=lenient)
        inputs = step.pick("inputs", values)
        contents = [checked_member(manifest, members, member) for member in names]
        with blaming(step.place):
            if kind == "host":
                graph = host.decode(contents[0], names[0], [value.type for value in inputs])
                values += builder.node(HostSegment(graph, name=name), *inputs).outputs
            elif kind == "pt2":
                sidecar = Sidecar(Pt2Engine.shared(contents[0]), name=name)
                values += builder.node(sidecar, *inputs).outputs
            elif kind == "foreign":
                built = foreign.decode(step, contents[0], lenient=lenient)
                values += _add_device_step(builder, built, inputs)
            else:
                segment = program.decode(contents[0], contents[1], names[0], name, lenient=lenient)
                values += _add_device_step(builder, segment, inputs)
    graph = builder.finish(*manifest.pick("results", values))
    limits.check_graph(graph, MANIFEST)
    output_names = tuple(manifest.many("output_names", str))
    if len(output_names) != len(graph.outputs) or not output_names:
        raise FormatError(
            f"{MANIFEST} has {len(graph.outputs)} results and {len(output_names)} output_names"
        )
    metadata = manifest.table("metadata")
    return Model(
        graph,
        output_names,
        manifest.get("name", str),
        {key: metadata.get(key, str) for key in metadata.entries},
        _compilation(manifest.table("compilation")),
    )


def _member_names(step: Table) -> list[str]:
    if (kind := step.get("kind", str)) not in _MEMBER_KEYS:
        raise FormatError(f"{step.place}: no step is of kind {kind!r}")
    return [step.get(key, str) for key in _MEMBER_KEYS[kind]]


def _check_distinct(names: Sequence[str], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise FormatError(f"{MANIFEST} names the {what} {name!r} {count} times")


def _compilation(facts: Table) -> dict[str, Any]:
    target = facts.get("target", str) if "target" in facts.entries else "emulator"
    if not is_backend(target):
        raise FormatError(
            f"it was compiled for the target {target!r}; install the back end of that name"
        )
    if "aipu_cores_used" in facts.entries:
        # A plug-in is not imported to ask; its scheduler refuses too many cores.
        cores = facts.get("aipu_cores_used", int)
        if cores < 1 or (target in TARGETS and cores > TARGETS[target].cores):
            raise FormatError(f"{facts.place}: no {target} board has aipu_cores_used = {cores}")
    if "input_ranges" in facts.entries:
        ranges = facts.table("input_ranges")
        for name in ranges.entries:
            if [type(end) in (int, float) for end in ranges.get(name, list)] != [True, True]:
                raise FormatError(f"{ranges.place}: {name} needs a lowest and a highest value")
    return facts.entries


def _add_device_step(builder: Builder, segment: Segment, inputs: list[Value]) -> list[Value]:
    # Native code reads these, so a size that is only known at run time will not do.
    given, needed = [x.type for x in inputs], [info.float_type for info in segment.inputs]
    if [(x.dtype, x.shape) for x in given] != [(x.dtype, x.shape) for x in needed]:
        raise ValueError(f"it takes {list(map(str, needed))}, not {list(map(str, given))}")
    for type in (*needed, *(info.float_type for info in segment.outputs)):
        limits.check_tensor(type, "a device step's input or output")
    return add_segment(builder, segment, inputs)


def _input_type(entry: Table) -> TensorType:
    if not _INPUT_DTYPE.fullmatch(dtype := entry.get("dtype", str)):
        raise FormatError(f"{entry.place}: no input has the dtype {dtype!r}")
    type = TensorType(np.dtype(dtype), tuple(entry.many("shape", int)))
    limits.check_tensor(type, entry.place)
    return type
