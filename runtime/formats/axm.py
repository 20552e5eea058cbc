"""The .axm format: a compiled model's host graphs and device programs. See docs/formats.md."""

import copyreg
import io
import os
import re
import warnings
import weakref
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tomli_w

from axfuse.ir.dialects.device.boundary import DeviceSegment, Segment, Transfer, add_segment
from axfuse.ir.dialects.device.foreign import ForeignSegment, arranged, labels
from axfuse.ir.dialects.onnx.host import HostSegment
from axfuse.ir.dialects.onnx.writer import to_onnx
from axfuse.ir.errors import FormatError
from axfuse.ir.graph import Builder, Graph, Node, Value
from axfuse.ir.model import Model
from axfuse.ir.operator import Operator
from axfuse.ir.support.threads import process_lock
from axfuse.ir.types import TensorType
from axfuse.passes.target import TARGETS
from axfuse.runtime.backends.registry import get_backend, is_backend
from axfuse.runtime.formats import archive, host, limits, program
from axfuse.runtime.formats import axm_schema as schema
from axfuse.runtime.formats.archive import MANIFEST, Members
from axfuse.runtime.formats.manifest import (
    check_version,
    checked_member,
    checksums,
    parse_toml,
    version_numbers,
)
from axfuse.runtime.formats.validation import by_number, convert, format_errors, validate
from axfuse.runtime.models.pt2 import Pt2Engine, Sidecar

FORMAT = "axfuse-model"
FIRST_VERSION, VERSION = "1.0", "2.0"
"""A model gets the first version that can hold it, so that older releases open what they can."""
_OWN_MEMBER = re.compile(r"manifest\.toml|step\d+\.(onnx|json|bin|pt2|zip)")
_INPUT_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|object")
_VENDOR_MEMBER = re.compile(r"(.*/)?((model|model_info|compile_config)\.json|kernel_function\.elf)")

_loaded = weakref.WeakValueDictionary[frozenset[tuple[str, str]], Model]()
"""The models in use, by their members' checksums."""
_loaded_lock = process_lock()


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
    risks = {Sidecar: schema.SidecarStep.risk, ForeignSegment: schema.ForeignStep.risk}
    held = {type(node.operator) for node in model.graph.nodes}
    return next((risk for cls, risk in risks.items() if cls in held), "")


def encode(model: Model) -> Members:
    graph = model.graph
    numbers = {value: number for number, value in enumerate(graph.inputs)}
    members: dict[str, bytes] = {}
    steps: list[Any] = []
    for node in graph.nodes:
        if isinstance(node.operator, Transfer):  # A device step implies these.
            continue
        inputs, outputs = node.inputs, node.outputs
        if isinstance(node.operator, Segment):
            inputs, outputs = _float_boundary(graph, node)
        step, contents = _store(node.operator, [numbers[x] for x in inputs], f"step{len(steps)}")
        steps.append(step)
        members.update(zip(step.members, contents, strict=True))
        numbers.update({value: number for number, value in enumerate(outputs, len(numbers))})
    manifest = schema.Manifest(
        FORMAT,
        _version_for(graph),
        model.name,
        model.output_names,
        [numbers[value] for value in graph.outputs],
        [schema.Input(x.name, str(x.type.dtype), x.type.dims) for x in graph.inputs],
        steps,
        dict(model.compilation),
        dict(model.metadata),
        checksums(members),
    )
    # The hook gets subclasses of Python's types, such as np.float64 and np.str_.
    plain = msgspec.to_builtins(manifest, enc_hook=lambda x: np.asarray(x).item())
    members = {MANIFEST: tomli_w.dumps(plain).encode(), **members}
    try:
        decode(members, trust=True)
    except FormatError as error:
        raise FormatError(f"the model could not be loaded from a file: {error}") from error
    return members


def _version_for(graph: Graph) -> str:
    segments = (x.operator for x in graph.nodes if isinstance(x.operator, DeviceSegment))
    return FIRST_VERSION if all(map(program.fits_first_version, segments)) else VERSION


def _store(
    operator: Operator, inputs: list[int], stem: str
) -> tuple[schema.StepEntry, Sequence[bytes]]:
    """The manifest's entry, and the contents of the members that it names."""
    name = operator.name
    if isinstance(operator, HostSegment):
        content = to_onnx(operator.graph).SerializeToString()
        return schema.HostStep(name, inputs, f"{stem}.onnx"), [content]
    if isinstance(operator, Sidecar):
        return schema.SidecarStep(name, inputs, f"{stem}.pt2"), [operator.engine.content]
    if isinstance(operator, DeviceSegment):
        step = schema.DeviceStep(name, inputs, f"{stem}.json", f"{stem}.bin")
        return step, program.encode(operator)
    assert isinstance(operator, ForeignSegment)
    reads = [schema.Tensor(*label) for label in labels(operator.inputs)]
    writes = [schema.Tensor(*label) for label in labels(operator.outputs)]
    foreign = schema.ForeignStep(name, inputs, operator.backend, reads, writes, f"{stem}.zip")
    return foreign, [archive.pack(operator.files)]


def _float_boundary(graph: Graph, segment: Node) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
    """What a segment's Quantize nodes read, and what its Dequantize nodes give."""
    inputs, outputs = segment.inputs, segment.outputs
    for _ in range(2):
        inputs = tuple(graph.producers[value].inputs[0] for value in inputs)
        outputs = tuple(graph.readers[value][0].output for value in outputs)
    return inputs, outputs


def decode(members: Members, *, trust: bool = False) -> Model:
    """Equal members give the same model, and so one copy of the weights, while it is in use."""
    if MANIFEST not in members:
        raise FormatError(f"the member {MANIFEST} is missing")
    parsed = parse_toml(members[MANIFEST], MANIFEST)
    if parsed.get("format") != FORMAT:
        raise FormatError(f"its {MANIFEST} does not describe an axfuse model")
    lenient = check_version(parsed, FIRST_VERSION, VERSION)
    manifest = validate(parsed, schema.Manifest, MANIFEST, lenient=lenient)
    for step in manifest.steps:
        if step.risk and not trust:
            raise untrusted(f"it holds {step.risk}")
    content = frozenset(checksums(members).items())
    model = _loaded.get(content) or _model(manifest, members, lenient)
    with _loaded_lock():
        return _loaded.setdefault(content, model)


def _reduce(model: Model) -> Any:
    """A loaded model pickles as its file's members, so that equal ones share their weights."""
    with _loaded_lock():
        is_loaded = model in _loaded.values()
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


def _model(manifest: schema.Manifest, members: Members, lenient: bool) -> Model:
    _check_distinct([entry.name for entry in manifest.inputs], "input")
    _check_distinct([name for step in manifest.steps for name in step.members], "member")
    _check_compilation(convert(manifest.compilation, schema.Compilation, MANIFEST))
    builder = Builder()
    values = [builder.input(_input_type(entry), entry.name) for entry in manifest.inputs]
    for index, step in enumerate(manifest.steps):
        inputs = by_number(values, step.inputs, place := f"{MANIFEST}: steps[{index}]")
        contents = [checked_member(members, name, manifest.sha256) for name in step.members]
        with format_errors(place):
            operator = _restore(step, contents, inputs, lenient)
            if isinstance(operator, Segment):
                values += _add_device_step(builder, operator, inputs)
            else:
                values += builder.node(operator, *inputs).outputs
    graph = builder.finish(*by_number(values, manifest.results, f"{MANIFEST}: results"))
    limits.check_graph(graph, MANIFEST)
    declared, needed = manifest.schema_version, _version_for(graph)
    if needed != FIRST_VERSION and version_numbers(declared) < version_numbers(needed):
        raise FormatError(f"{MANIFEST} has schema_version {declared}, but its layers need {needed}")
    names = manifest.output_names
    if len(names) != len(graph.outputs) or not names:
        raise FormatError(
            f"{MANIFEST} has {len(graph.outputs)} results and {len(names)} output_names"
        )
    return Model(graph, names, manifest.name, manifest.metadata, manifest.compilation)


def _restore(
    step: schema.StepEntry, contents: list[bytes], inputs: list[Value], lenient: bool
) -> Operator:
    if isinstance(step, schema.HostStep):
        graph = host.decode(contents[0], step.graph, [value.type for value in inputs])
        return HostSegment(graph, name=step.name)
    if isinstance(step, schema.SidecarStep):
        return Sidecar(Pt2Engine.shared(contents[0]), name=step.name)
    if isinstance(step, schema.DeviceStep):
        return program.decode(contents[0], contents[1], step.program, step.name, lenient=lenient)
    assert isinstance(step, schema.ForeignStep)
    files = archive.unpack(io.BytesIO(contents[0]))
    found = get_backend(step.backend).describe_files(files)  # Only it knows scales and padding.
    reads = arranged(found.inputs, [(x.name, x.shape) for x in step.reads])
    writes = arranged(found.outputs, [(x.name, x.shape) for x in step.writes])
    return ForeignSegment(step.backend, files, reads, writes, name=step.name)


def _check_distinct(names: Sequence[str], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise FormatError(f"{MANIFEST} names the {what} {name!r} {count} times")


def _check_compilation(settings: schema.Compilation) -> None:
    target, cores = settings.target, settings.aipu_cores_used
    if not is_backend(target):
        raise FormatError(
            f"it was compiled for the target {target!r}; install the back end of that name"
        )
    # Plug-in back ends are not imported here. Their scheduler refuses too many cores.
    if cores < 1 or (target in TARGETS and cores > TARGETS[target].cores):
        raise FormatError(f"{MANIFEST}: no {target} board has aipu_cores_used = {cores}")


def _add_device_step(builder: Builder, segment: Segment, inputs: list[Value]) -> list[Value]:
    # Native code reads these, so a size that is only known at run time will not do.
    given, needed = [x.type for x in inputs], [info.float_type for info in segment.inputs]
    if [(x.dtype, x.shape) for x in given] != [(x.dtype, x.shape) for x in needed]:
        raise ValueError(f"it takes {list(map(str, needed))}, not {list(map(str, given))}")
    for type in (*needed, *(info.float_type for info in segment.outputs)):
        limits.check_tensor(type, "a device step's input or output")
    return add_segment(builder, segment, inputs)


def _input_type(entry: schema.Input) -> TensorType:
    if not _INPUT_DTYPE.fullmatch(entry.dtype):
        raise FormatError(f"{MANIFEST}: no input has the dtype {entry.dtype!r}")
    type = TensorType(np.dtype(entry.dtype), entry.shape)
    limits.check_tensor(type, f"{MANIFEST}: the input {entry.name!r}")
    return type
