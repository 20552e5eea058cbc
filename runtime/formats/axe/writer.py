"""From a pipeline to the members of an .axe."""

import inspect
import io
import os
import warnings
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from axfuse.ir.errors import FormatError
from axfuse.ir.operator import OPERATORS, Operator, is_built_in, kind_of
from axfuse.ir.support.names import as_text
from axfuse.runtime.formats import archive, axm, limits
from axfuse.runtime.formats.axe import reader, schema, values
from axfuse.runtime.formats.axe.layout import to_toml
from axfuse.runtime.formats.manifest import checksums
from axfuse.runtime.models.base import ForeignModel, ModelOperator
from axfuse.runtime.models.compiled import CompiledModel
from axfuse.runtime.models.pt2 import Pt2Model
from axfuse.runtime.pipeline.base import Pipeline
from axfuse.runtime.pipeline.structure import STEPS, Seq


def save(pipeline: Pipeline, path: str | os.PathLike[str], **about: str) -> Path:
    path = Path(path)
    if path.suffix.lower() != ".axe":
        raise ValueError(f"a package's name must end in .axe, but it is {path}")
    if invalid := [key for key, value in about.items() if not isinstance(value, str)]:
        raise ValueError(f"{invalid[0]} must be a string, not {about[invalid[0]]!r}")
    if any(isinstance(x, Pipeline) and x.is_optimized for x in pipeline.walk()):
        raise ValueError(
            "an optimized pipeline cannot be saved, since fusion suits one machine; "
            "save the original, and call optimized() after loading"
        )
    stateful = [id(x) for x in pipeline.walk() if x.stateful]
    if len(set(stateful)) < len(stateful):
        raise ValueError(
            "one stateful operator stands in two places, and would load as two with separate "
            "states; use it once"
        )
    writer = _Writer()
    content = archive.pack(writer.members(pipeline, about))
    for saved, loaded in zip(_leaves(pipeline), _leaves(_reloaded(content)), strict=True):
        writer.check_round_trip(saved, loaded)
    archive.write_file(path, content)
    for message in writer.warnings:
        warnings.warn(message, stacklevel=3)
    return path


def describe_step(operator: Operator) -> dict[str, Any]:
    """The table that stands for an operator with no model in it."""
    return _Writer()._step(operator)


def _leaves(pipeline: Pipeline) -> list[Operator]:
    return [x for x in pipeline.walk() if not isinstance(x, Pipeline)]


def _reloaded(content: bytes) -> Pipeline:
    """Loads the package once, so that its author sees any error before a user does."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return reader.decode(archive.unpack(io.BytesIO(content)), "", trust=True)
    except FormatError as error:
        raise ValueError(f"this pipeline would not load again: {error}") from error


class _Writer:
    def __init__(self) -> None:
        self.warnings: dict[str, None] = {}
        self._models: dict[str, bytes] = {}
        self._sources: dict[str, str] = {}

    def members(self, pipeline: Pipeline, about: dict[str, str]) -> archive.Members:
        known = pipeline.info()
        bare = isinstance(pipeline, Seq) and not pipeline.name
        manifest = {
            "schema_version": schema.VERSION,
            **{key: as_text(value) or known[key] for key, value in about.items()},
            **_creation_time(),
            "steps": list(map(self._step, pipeline.parts() if bare else [pipeline])),
            "sha256": checksums(self._models),
        }
        limits.check_nesting(manifest, "a package")
        return {schema.MANIFEST: to_toml(manifest).encode(), **self._models}

    def check_round_trip(self, saved: Operator, loaded: Operator) -> None:
        """Refuses a user's operator whose parameters change on a save and load."""
        kind, before, after = kind_of(type(saved)), self._step(saved), self._step(loaded)
        for key in before | after:
            if repr(before.get(key)) != repr(after.get(key)):  # NaN equals NaN as text.
                raise ValueError(
                    f"{kind}'s {key} would load as another value, since building the operator "
                    "changes it; keep the field as given, and what you derive in another attribute"
                )
        for key, value in {} if saved.stateful else vars(saved).items():
            is_setting = isinstance(value, int | float | str) and not key.startswith("_")
            if is_setting and repr(value) != repr(getattr(loaded, key, value)):
                lost = f"{kind}'s {key} = {value!r} is not saved; declare it as an annotated field"
                self.warnings[lost] = None

    def _step(self, operator: Operator) -> dict[str, Any]:
        name = {"name": operator.name} if operator.name else {}
        if isinstance(operator, CompiledModel):
            return {schema.KIND: schema.LOAD, **name, **self._compiled(operator)}
        cls = Seq if isinstance(operator, reader.Package) else type(operator)
        step: dict[str, Any] = {schema.KIND: kind_of(cls), **name, **self._module_key(cls)}
        for key, field in schema.parameters(cls).items():
            value = getattr(operator, field.name)
            if field is STEPS:
                step[key] = list(map(self._step, value))
            elif isinstance(operator, ForeignModel) and key in ("file", "content"):
                step["file"] = self._foreign(operator)
            elif not schema.is_left_out(field, value):
                try:
                    step[key] = values.encode(value, schema.sequence_type(field))
                except ValueError as error:
                    raise ValueError(
                        f"cannot save {kind_of(cls)}'s {field.name}: {error}"
                    ) from None
        return step

    def _module_key(self, cls: type[Operator]) -> dict[str, str]:
        """For a user's operator, the module that must be imported before loading."""
        if not cls.registered or kind_of(cls) not in OPERATORS:
            raise ValueError(
                f"an anonymous operator ({kind_of(cls)}) cannot be saved; "
                "write it as a subclass of op.Operator"
            )
        if is_built_in(cls):
            return {}
        fields = {field.name for field in schema.parameters(cls).values()}
        if invalid := set(inspect.signature(cls.__init__).parameters) - {*fields, "self", "name"}:
            raise ValueError(
                f"{cls.__name__} takes {', '.join(sorted(invalid))}, which a package cannot see; "
                "declare its parameters as annotated fields"
            )
        self._needs_import(cls.__module__, f"the operator {kind_of(cls)}")
        return {schema.MODULE: cls.__module__}

    def _compiled(self, compiled: CompiledModel) -> dict[str, Any]:
        members = axm.encode(compiled.model)
        step: dict[str, Any] = {"file": self._embed(compiled, archive.pack(members), ".axm")}
        if risk := axm.risk_in(compiled.model):
            self._needs_trust(f"{step['file']}, which has {risk}")
        if compiled.core_allocation is not None:
            step["core_allocation"] = compiled.core_allocation
        if postamble := compiled.using_postamble:
            step["using_postamble"] = postamble.as_spec()
            if (kernel := postamble.kernel_class()) and not is_built_in(kernel):
                self._needs_import(kernel.__module__, f"the postamble kernel {kernel.__name__}")
                if not reader.looks_like_a_kernel(kernel):
                    self._needs_trust(f"{kernel.__name__}, which has no postamble_slot")
        if compiled.device_config is not None:
            step["device_config"] = compiled.device_config.as_spec()
        return step

    def _foreign(self, model: ForeignModel) -> str:
        name = self._embed(model, model.content, ".pt2" if isinstance(model, Pt2Model) else ".onnx")
        if isinstance(model, Pt2Model):
            self._needs_trust(f"{name}, which can run code")
        return name

    def _embed(self, model: ModelOperator, content: bytes, suffix: str) -> str:
        if not model.file:  # It was made in memory, so any name will do.
            same = (name for name, held in self._models.items() if held == content)
            name = next(same, f"unnamed-{len(self._models) + 1}{suffix}")
        else:
            name = as_text(Path(model.file).name)
            first = self._sources.setdefault(name, model.file)
            if Path(first).resolve() != Path(model.file).resolve():
                raise ValueError(f"{first} and {model.file} have one file name; rename one of them")
        if name == schema.MANIFEST or self._models.setdefault(name, content) != content:
            raise ValueError(f"two different members would be called {name}; rename {model.file}")
        return name

    def _needs_import(self, module: str, what: str) -> None:
        self.warnings[f"whoever loads this package must first import {module}, for {what}"] = None

    def _needs_trust(self, what: str) -> None:
        self.warnings[f"whoever loads this package must pass trust=True: it holds {what}"] = None


def _creation_time() -> dict[str, datetime]:
    """The clock is never read, so that builds are reproducible."""
    if not (seconds := os.environ.get("SOURCE_DATE_EPOCH", "").strip()):
        return {}
    try:
        return {"created": datetime.fromtimestamp(int(seconds), UTC)}
    except (ValueError, OverflowError, OSError):
        raise ValueError(f"SOURCE_DATE_EPOCH must be seconds since 1970, not {seconds!r}") from None
