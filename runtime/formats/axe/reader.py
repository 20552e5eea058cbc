"""From the members of an .axe to a pipeline. It imports nothing, and runs no code from the file."""

import dataclasses
import difflib
import inspect
import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from axfuse.ir.errors import FormatError
from axfuse.ir.operator import BUILT_INS, OPERATORS, Operator, is_built_in
from axfuse.runtime.device_config import DeviceConfig
from axfuse.runtime.formats import archive, axm, limits
from axfuse.runtime.formats.axe import schema, values
from axfuse.runtime.formats.embedded import parse_onnx
from axfuse.runtime.formats.manifest import check_version, checked_member, parse_toml
from axfuse.runtime.formats.validation import Table, check_keys, convert, validate
from axfuse.runtime.models.base import ForeignModel
from axfuse.runtime.models.compiled import CompiledModel
from axfuse.runtime.models.pt2 import Pt2Model
from axfuse.runtime.pipeline.structure import STEPS, Seq
from axfuse.runtime.postamble.declaration import Postamble


class _Manifest(msgspec.Struct):
    schema_version: str
    steps: list[Table]
    name: str = ""
    description: str = ""
    task: str = ""
    created: Any = None
    sha256: dict[str, str] = {}


class _CommonKeys(msgspec.Struct):
    """The keys that any step may have. The others are its operator's parameters."""

    kind: str = msgspec.field(name=schema.KIND)
    name: str = ""
    module: str = msgspec.field(default="", name=schema.MODULE)


class _Load(msgspec.Struct, tag_field=schema.KIND, tag=schema.LOAD):
    file: str
    name: str = ""
    core_allocation: Any = None
    using_postamble: Any = None
    device_config: Any = None


class Package(Seq):
    """A pipeline loaded from an .axe, with the file's name, description and task."""

    about: Mapping[str, str] = dataclasses.field(repr=False, kw_only=True)

    registered = False

    def __init__(self, *steps: Operator, about: Mapping[str, str]) -> None:
        self.steps, self.about, self.name = steps, about, ""

    def info(self) -> dict[str, Any]:
        return super().info() | {key: value for key, value in self.about.items() if value}


def decode(members: archive.Members, file: str, *, trust: bool) -> Package:
    parsed = parse_toml(members[schema.MANIFEST], schema.MANIFEST)
    lenient = check_version(parsed, schema.VERSION)
    manifest = validate(parsed, _Manifest, schema.MANIFEST, lenient=lenient)
    about = {x: getattr(manifest, x) for x in ("schema_version", "name", "description", "task")}
    reader = StepReader(members, manifest.sha256, file, trust, lenient)
    return Package(*reader.steps(manifest.steps, schema.MANIFEST), about=about)


def looks_like_a_kernel(cls: type) -> bool:
    """Other classes need `trust`: a file could name any imported class, with harmful arguments."""
    first = list(inspect.signature(cls.__init__).parameters)[1:2]  # type: ignore[misc]
    return hasattr(cls, "postamble_slot") or first in (["output_infos"], ["infos"])


@dataclasses.dataclass
class StepReader:
    """Builds operators from tables. Without `members`, no step can name a model."""

    members: archive.Members = dataclasses.field(default_factory=dict)
    sha256: Mapping[str, str] = dataclasses.field(default_factory=dict)
    file: str = ""
    trust: bool = False
    lenient: bool = False
    models: int = 0

    def steps(self, entries: Any, place: str) -> tuple[Operator, ...]:
        tables = enumerate(convert(entries, list[Table], f"{place}: steps"))
        return tuple(self._step(entry, f"{place}: steps[{index}]") for index, entry in tables)

    def _step(self, entry: Table, place: str) -> Operator:
        if schema.KIND not in entry:
            check_keys(entry, [schema.KIND], place)
        step = convert(entry, _CommonKeys, place)
        try:
            if step.kind == schema.LOAD:
                operator: Operator = self._compiled(entry, place)
            else:
                operator = self._operator(
                    _find_class(step, place, bool(self.members)), entry, place
                )
            vars(operator)["name"] = step.name
        except (FormatError, ImportError):
            raise
        except Exception as error:  # A user's operator may refuse its parameters in any way.
            raise FormatError(f"{place} ({step.kind}): {error}") from error
        return operator

    def _operator(self, cls: type[Operator], entry: Table, place: str) -> Operator:
        fields = dict(schema.parameters(cls))
        if issubclass(cls, ForeignModel):
            del fields["content"]
        known = [schema.KIND, schema.MODULE, "name", *fields]
        check_keys(entry, known, place, lenient=self.lenient)
        given: dict[str, Any] = {}
        for key, field in fields.items():
            if key not in entry:
                if _is_required(field):
                    raise FormatError(f"{place} lacks the key {key!r}")
            elif field is STEPS:
                given[field.name] = self.steps(entry[key], place)
            else:
                given[field.name] = values.decode(entry[key], schema.sequence_type(field), place)
        if issubclass(cls, ForeignModel):
            given |= self._foreign(cls, convert(entry.get("file"), str, f"{place}: file"))
        return _build(cls, entry.get("name", ""), given)

    def _foreign(self, cls: type[ForeignModel], member: str) -> dict[str, Any]:
        content = self._member(member)
        if issubclass(cls, Pt2Model):
            self._require_trust(f"{member} is a PyTorch program, and opening one can run code")
        else:
            parse_onnx(content, member)
        return {"content": content, "file": str(Path(self.file, member))}

    def _compiled(self, entry: Table, place: str) -> CompiledModel:
        load = validate(entry, _Load, place, lenient=self.lenient)
        content = self._member(load.file)
        try:
            model = axm.decode(archive.unpack(io.BytesIO(content)), trust=self.trust)
        except FormatError as error:
            error.add_note(f"in the member {load.file}")
            raise
        postamble, boards = load.using_postamble, load.device_config
        return CompiledModel(
            model,
            file=str(Path(self.file, load.file)),
            core_allocation=load.core_allocation,
            using_postamble=None if postamble is None else self._postamble(postamble),
            device_config=None if boards is None else DeviceConfig.from_spec(boards),
        )

    def _postamble(self, spec: Any) -> Postamble:
        postamble = Postamble.from_spec(spec)
        kernel = postamble.kernel_class(importing=False)
        if kernel and not is_built_in(kernel) and not looks_like_a_kernel(kernel):
            self._require_trust(f"it would build {kernel!r}, which has no postamble_slot")
        return postamble

    def _member(self, name: str) -> bytes:
        self.models += 1
        limits.MODELS.check(self.models, schema.MANIFEST)
        return checked_member(self.members, name, self.sha256)

    def _require_trust(self, reason: str) -> None:
        if not self.trust:
            raise axm.untrusted(reason)


def _find_class(step: _CommonKeys, place: str, is_packaged: bool) -> type[Operator]:
    kind, module = step.kind, step.module
    cls = OPERATORS.get(kind)
    if is_packaged and not module:  # It names the module of each operator that isn't built in.
        cls = BUILT_INS.get(kind, cls)
    if module and (cls is None or is_built_in(cls)):
        raise FormatError(
            f"the operator {kind!r} is defined in {module!r}; import that first, or use --plugin"
        )
    if cls is None:
        close = difflib.get_close_matches(kind, [*OPERATORS, schema.LOAD], 1)
        hint = f"did you mean {close[0]!r}?" if close else "upgrade axfuse, or correct the name"
        raise FormatError(f"{place}: no operator is called {kind!r}; {hint}")
    if module and module != cls.__module__ and "__main__" not in (module, cls.__module__):
        message = (
            f"the operator {kind!r} was saved from {module}, but here it is {cls.__module__}'s"
        )
        warnings.warn(message, stacklevel=2)
    return cls


def _build(cls: type[Operator], name: str, given: dict[str, Any]) -> Operator:
    """Each value goes where the class's own `__init__` takes it, which may be in `*steps`."""
    signature = inspect.signature(cls.__init__)
    if unknown := given.keys() - signature.parameters.keys():
        raise ValueError(f"{cls.__name__} does not take {', '.join(sorted(unknown))}")
    call = signature.bind_partial(None)
    call.arguments.update(given, name=name)
    return cls(*call.args[1:], **call.kwargs)


def _is_required(field: dataclasses.Field[object]) -> bool:
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
