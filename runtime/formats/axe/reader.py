"""From the members of an .axe to a pipeline. It imports nothing, and runs no code from the file."""

import dataclasses
import difflib
import inspect
import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from axfuse.ir.errors import FormatError
from axfuse.ir.operator import OPERATORS, Operator, is_built_in
from axfuse.runtime.device_config import DeviceConfig
from axfuse.runtime.formats import archive, axm, limits
from axfuse.runtime.formats.axe import schema, values
from axfuse.runtime.formats.embedded import parse_onnx
from axfuse.runtime.formats.manifest import check_version, checked_member, parse
from axfuse.runtime.formats.table import Table
from axfuse.runtime.models.base import ForeignModel
from axfuse.runtime.models.compiled import CompiledModel
from axfuse.runtime.models.pt2 import Pt2Model
from axfuse.runtime.pipeline.structure import STEPS, Seq
from axfuse.runtime.postamble.declaration import Postamble

_ABOUT = ("name", "description", "task")
_LOAD_OPTIONS = ("core_allocation", "using_postamble", "device_config")


class Package(Seq):
    """A pipeline that came from an .axe, and remembers what the file said of it."""

    about: Mapping[str, str] = dataclasses.field(repr=False, kw_only=True)

    registered = False

    def __init__(self, *steps: Operator, about: Mapping[str, str]) -> None:
        self.steps, self.about, self.name = steps, about, ""

    def info(self) -> dict[str, Any]:
        return super().info() | {key: value for key, value in self.about.items() if value}


def decode(members: archive.Members, file: str, *, trust: bool) -> Package:
    manifest = parse(members, schema.MANIFEST)
    lenient = check_version(manifest, schema.VERSION)
    manifest.only(["schema_version", *_ABOUT, "created", "steps", "sha256"], lenient=lenient)
    about = {x: manifest.get(x, str) for x in ("schema_version", *_ABOUT) if x in manifest.entries}
    reader = _Reader(manifest, members, file, trust, lenient)
    return Package(*map(reader.step, manifest.tables("steps")), about=about)


def read_steps(table: Table) -> list[Operator]:
    """The `steps` of any other TOML file, which has no models to name."""
    reader = _Reader(table, {}, table.place, trust=False, lenient=False)
    return list(map(reader.step, table.tables("steps")))


def is_plainly_a_kernel(cls: type) -> bool:
    """A file could name any imported class, with arguments that make it do harm."""
    first = list(inspect.signature(cls.__init__).parameters)[1:2]  # type: ignore[misc]
    return hasattr(cls, "postamble_slot") or first in (["output_infos"], ["infos"])


@dataclasses.dataclass
class _Reader:
    manifest: Table
    members: archive.Members
    file: str
    trust: bool
    lenient: bool
    models: int = 0

    def step(self, entry: Table) -> Operator:
        if schema.KIND not in entry.entries:
            entry.only([schema.KIND])
        kind = entry.get(schema.KIND, str)
        name = entry.get("name", str) if "name" in entry.entries else ""
        try:
            operator = self._compiled(entry) if kind == schema.LOAD else self._operator(entry, name)
            vars(operator)["name"] = name
        except (FormatError, ImportError):
            raise
        except Exception as error:  # A user's operator may refuse its parameters in any way.
            raise FormatError(f"{entry.place} ({kind}): {error}") from error
        return operator

    def _operator(self, entry: Table, name: str) -> Operator:
        cls = _find_class(entry)
        fields = dict(schema.parameters(cls))
        if issubclass(cls, ForeignModel):
            del fields["content"]
        entry.only([schema.KIND, schema.MODULE, "name", *fields], lenient=self.lenient)
        given = {
            field.name: self._parameter(entry, key, field)
            for key, field in fields.items()
            if key in entry.entries or _is_required(field)
        }
        if issubclass(cls, ForeignModel):
            given |= self._foreign(entry, cls)
        return _build(cls, name, given)

    def _parameter(self, entry: Table, key: str, field: dataclasses.Field[object]) -> Any:
        if field is STEPS:
            return tuple(map(self.step, entry.tables(key)))
        return values.decode(entry.raw(key), schema.sequence_type(field), entry.place)

    def _foreign(self, entry: Table, cls: type[ForeignModel]) -> dict[str, Any]:
        member, content = self._member(entry)
        if issubclass(cls, Pt2Model):
            self._require_trust(f"{member} is a PyTorch program, and opening one can run code")
        else:
            parse_onnx(content, member)
        return {"content": content, "file": self._path(member)}

    def _compiled(self, entry: Table) -> CompiledModel:
        entry.only([schema.KIND, "name", "file", *_LOAD_OPTIONS], lenient=self.lenient)
        member, content = self._member(entry)
        try:
            model = axm.decode(archive.unpack(io.BytesIO(content)), trust=self.trust)
        except FormatError as error:
            error.add_note(f"in the member {member}")
            raise
        cores, postamble, boards = map(entry.entries.get, _LOAD_OPTIONS)
        return CompiledModel(
            model,
            file=self._path(member),
            core_allocation=cores,
            using_postamble=None if postamble is None else self._postamble(postamble),
            device_config=None if boards is None else DeviceConfig.from_spec(boards),
        )

    def _postamble(self, spec: Any) -> Postamble:
        postamble = Postamble.from_spec(spec)
        kernel = postamble.kernel_class(importing=False)
        if kernel and not is_built_in(kernel) and not is_plainly_a_kernel(kernel):
            self._require_trust(f"it would build {kernel!r}, which has no postamble_slot")
        return postamble

    def _member(self, entry: Table) -> tuple[str, bytes]:
        self.models += 1
        limits.MODELS.check(self.models, schema.MANIFEST)
        name = entry.get("file", str)
        return name, checked_member(self.manifest, self.members, name)

    def _path(self, member: str) -> str:
        return str(Path(self.file, member))

    def _require_trust(self, reason: str) -> None:
        if not self.trust:
            raise axm.untrusted(reason)


def _find_class(entry: Table) -> type[Operator]:
    kind = entry.get(schema.KIND, str)
    module = entry.get(schema.MODULE, str) if schema.MODULE in entry.entries else ""
    cls = OPERATORS.get(kind)
    if module and (cls is None or is_built_in(cls)):
        raise FormatError(f"the operator {kind!r} is defined in {module!r}; import that first")
    if cls is None:
        close = difflib.get_close_matches(kind, [*OPERATORS, schema.LOAD], 1)
        hint = f"did you mean {close[0]!r}?" if close else "upgrade axfuse, or correct the name"
        raise FormatError(f"{entry.place}: no operator is called {kind!r}; {hint}")
    if module and module != cls.__module__ and "__main__" not in (module, cls.__module__):
        message = (
            f"the operator {kind!r} was saved from {module}, but here it is {cls.__module__}'s"
        )
        warnings.warn(message, stacklevel=2)
    return cls


def _build(cls: type[Operator], name: str, given: dict[str, Any]) -> Operator:
    """Each value goes where the class's own `__init__` takes it, which may be in `*steps`."""
    signature = inspect.signature(cls.__init__)
    if strays := given.keys() - signature.parameters.keys():
        raise ValueError(f"{cls.__name__} does not take {', '.join(sorted(strays))}")
    call = signature.bind_partial(None)
    call.arguments.update(given, name=name)
    return cls(*call.args[1:], **call.kwargs)


def _is_required(field: dataclasses.Field[object]) -> bool:
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
