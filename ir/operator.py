"""The one kind of operator: what users put in a pipeline, a node holds and a rule matches."""

import copy
import dataclasses
import inspect
import re
import sys
from abc import ABCMeta, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, Self, TypeVar, cast, dataclass_transform

import numpy as np

from axfuse.ir.parameters import text
from axfuse.ir.symbolic import traceable
from axfuse.ir.traits import Trait
from axfuse.ir.types import UNKNOWN, TensorType

T = TypeVar("T")

_registry: dict[str, type["Operator"]] = {}
OPERATORS: Mapping[str, type["Operator"]] = MappingProxyType(_registry)
_built_ins: dict[str, type["Operator"]] = {}
BUILT_INS: Mapping[str, type["Operator"]] = MappingProxyType(_built_ins)

# A user's operator may have had a later built-in's name first, so only these names are exclusive.
_FIRST_NAMES = """
    ax_classification ax_detection ax_pose ax_segmentation center_crop color_convert constant
    crop_roi decode_detections decode_pose decode_segmentation filter for_each identity
    item_getter letterbox linear_scaling nms normalize onnx_model pack par proto_to_mask pt2_model
    resize seq softmax sort_by to_dtype to_image_space to_image_tensor to_tensor top_k unpack
"""

_RESERVED = ("parameters", "snapshot")


@dataclass_transform(field_specifiers=(dataclasses.field,))
class _OperatorClass(ABCMeta):
    """Makes every operator a dataclass, and counts edits only once it is built."""

    _writes_init = False

    def __init__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any], **_: Any) -> None:
        super().__init__(name, bases, body)
        fields = inspect.get_annotations(cls)
        if bases and (taken := [key for key in _RESERVED if key in body or key in fields]):
            raise TypeError(f"every operator has a method {taken[0]!r}; rename that of {name}")
        if "kind" in fields and "kind" not in body:  # The method would pass for its default.
            setattr(cls, "kind", dataclasses.field())  # noqa: B010
        # A written __init__ is inherited, as in any class, until new fields need another.
        cls._writes_init = "__init__" in body or (cls._writes_init and not fields)
        dataclasses.dataclass(cls, init=not cls._writes_init, eq=False, repr=False)  # type: ignore[arg-type]
        for field in dataclasses.fields(cls):  # type: ignore[arg-type]
            # `from __future__ import annotations` would hide its checks in text.
            if isinstance(fields.get(field.name), str):
                with suppress(Exception):  # It may name what only a type checker knows.
                    field.type = eval(fields[field.name], vars(sys.modules[cls.__module__]))
        for key, declared in body.items():
            # Kept for a class that is also decorated with @dataclass, and so processed twice.
            if isinstance(declared, dataclasses.Field) and not hasattr(cls, key):
                setattr(cls, key, declared)
        if inspect.isfunction(body.get("__call__")):
            cls.__call__ = traceable(body["__call__"])  # type: ignore[method-assign]
        if not cls.__abstractmethods__:
            _register(cls)  # type: ignore[arg-type]

    @property
    def __signature__(cls) -> inspect.Signature:
        """That of `__init__`, which `__call__` below would hide, without the fields' checks."""
        _, *parameters = inspect.signature(cls.__init__).parameters.values()  # type: ignore[misc]
        return inspect.Signature(
            [
                x.replace(annotation=x.annotation.__origin__)
                if hasattr(x.annotation, "__metadata__")
                else x
                for x in parameters
            ]
        )

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        operator = super().__call__(*args, **kwargs)
        vars(operator)["_revision"] = 0
        return operator


class Operator(metaclass=_OperatorClass):
    """Subclass with annotated fields and a `__call__` that defines what the operator means.

    A field annotated `Annotated[T, convert]` passes through `convert`, which returns the value
    to store or raises `ValueError`. `__post_init__` checks fields against each other. Both run
    again whenever a field is set, except that a stateful operator's `__post_init__` runs once.

    An operator that files store declares its name there: `class Nms(Operator, wire_name="nms")`.
    Subclasses don't inherit it. A field that is renamed keeps its stored key with
    `field(metadata={"wire_name": "old"})`.
    """

    name: Annotated[str, text] = dataclasses.field(default="", kw_only=True)

    stateful: ClassVar[bool] = False
    """A stateful operator keeps its one instance in a pipeline and is never fused."""

    registered: ClassVar[bool] = True
    """Whether subclasses claim their snake_case name, by which pipelines refer to them."""

    def __init_subclass__(cls, wire_name: str = "", **options: Any) -> None:
        super().__init_subclass__(**options)
        setattr(cls, "_wire_name", wire_name)  # noqa: B010

    @abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the result. A plain tuple stands for several results."""

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        """The type of each result. Raises `ValueError` for inputs that cannot work."""
        return (UNKNOWN,)

    @classmethod
    def kind(cls) -> str:
        """A user's class may have a field of this name, so use `kind_of` where one can occur."""
        return kind_of(cls)

    def parameters(self) -> dict[str, Any]:
        """Every field but `name`."""
        fields = dataclasses.fields(self)
        return {f.name: getattr(self, f.name) for f in fields if f.init and f.name != "name"}

    def snapshot(self) -> Self:
        """A copy that later edits don't reach."""
        return self if self.stateful else copy.copy(self)

    def __setattr__(self, key: str, value: Any) -> None:
        field = self.__dataclass_fields__.get(key)
        if field is None:
            if is_built_in(type(self)) and not key.startswith("_"):
                raise AttributeError(
                    f"{self.kind()} has no parameter {key!r}; "
                    f"it has {', '.join(self.parameters()) or 'none'}"
                )
            if "_revision" in vars(self) and not (self.stateful or key.startswith("_")):
                vars(self)["_revision"] += 1  # Pipelines hold a copy, which must see this too.
            return object.__setattr__(self, key, value)
        for convert in filter(callable, getattr(field.type, "__metadata__", ())):
            try:
                value = convert(value)
            except ValueError as error:
                raise ValueError(f"{kind_of(type(self))}: {key} {error}, not {value!r}") from None
        if "_revision" not in vars(self) or self.stateful:
            return object.__setattr__(self, key, value)
        # The edit is tried on a copy, so that a refused value changes nothing.
        edited = copy.copy(self)
        for held in vars(self):
            if held == "_revision" or isinstance(getattr(type(self), held, None), cached_property):
                del vars(edited)[held]
        object.__setattr__(edited, key, value)
        if check := getattr(edited, "__post_init__", None):
            check()
        object.__setattr__(self, "__dict__", {**vars(edited), "_revision": revision(self) + 1})

    def __eq__(self, other: object) -> bool:
        if self is other or type(other) is not type(self):
            return self is other
        return self.name == other.name and _equal(
            tuple(self.parameters().values()), tuple(other.parameters().values())
        )

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        shown = [
            f"{field.name}={summarize(value)}"
            for field in sorted(dataclasses.fields(self), key=lambda field: field.name == "name")
            if field.repr and not _equal(value := getattr(self, field.name, None), field.default)
        ]
        return f"{kind_of(type(self))}({', '.join(shown)})"


class Primitive(Operator):
    """An operator that only axfuse puts in graphs. Its name stays free for users' operators."""

    registered = False
    traits = Trait.NONE

    def macs(self, inputs: Sequence[TensorType], result: TensorType) -> int:
        """The multiply-accumulates that it takes, for fixed shapes."""
        return 0


def kind_of(cls: type) -> str:
    """The wire name in snake_case."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", wire_name(cls)).lower()


def wire_name(cls: type) -> str:
    """The name that the class declares for files, or else its own."""
    return vars(cls).get("_wire_name") or cls.__name__


def is_stored(cls: type) -> bool:
    """Whether the class declares a name for files."""
    return bool(vars(cls).get("_wire_name"))


def wire_fields(cls: type[Operator]) -> dict[str, dataclasses.Field[Any]]:
    """Every parameter but `name`, by its key in files."""
    fields = (field for field in dataclasses.fields(cls) if field.init and field.name != "name")
    return {field.metadata.get("wire_name", field.name): field for field in fields}


def is_built_in(definition: object) -> bool:
    """Whether a class or function is axfuse's own."""
    return str(getattr(definition, "__module__", "")).startswith("axfuse.")


def independent(value: T, *, share_state: bool = True) -> T:
    """A copy in which operators, lists, dicts, sets and arrays can all be edited in place.

    An operator that stands in several places is copied once. Anything else is shared.
    """
    copies: dict[int, Operator] = {}

    def copied(part: Any) -> Any:
        if type(part) in (list, tuple):
            return type(part)(map(copied, part))
        if type(part) is dict:
            return {key: copied(entry) for key, entry in part.items()}
        if not isinstance(part, Operator):
            return copy.copy(part) if type(part) in (set, np.ndarray) else part
        if id(part) not in copies:
            if part.stateful:
                copies[id(part)] = part if share_state else copy.deepcopy(part)
            else:
                copies[id(part)] = duplicate = copy.copy(part)
                for key in part.parameters().keys() & vars(part).keys():
                    vars(duplicate)[key] = copied(vars(duplicate)[key])
        return copies[id(part)]

    return cast(T, copied(value))


def revision(operator: Operator) -> int:
    """How often a field or public attribute has been set since the operator was built."""
    return int(vars(operator).get("_revision", 0))


def summarize(value: Any) -> str:
    """Short text for a parameter, the same in every process."""
    if isinstance(value, np.ndarray):
        if value.size > 4:
            return str(TensorType.of(value))
        return np.array2string(value.squeeze(), separator=", ").replace("\n", "")
    if isinstance(value, tuple | list):
        return f"({', '.join(map(summarize, value))})"
    if isinstance(value, np.dtype):
        return value.name
    return getattr(value, "__name__", None) or repr(value)


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return type(a) is type(b) and a.dtype == b.dtype and np.array_equal(a, b)
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(_equal, a, b))
    return a is b or (a == b) is True


def _register(cls: type[Operator]) -> None:
    def origin(of: type) -> str:
        return f"{of.__module__}.{of.__qualname__}"

    if not cls.registered:
        return
    if (kind := kind_of(cls)) == "load":
        raise ValueError(f"{origin(cls)} needs the name 'load', which is op.load's; rename it")
    names = _built_ins if is_built_in(cls) else _registry
    holder = names.get(kind, cls)
    yields = is_built_in(holder) and not is_built_in(cls) and kind not in _FIRST_NAMES.split()
    if origin(holder) != origin(cls) and not yields:
        raise ValueError(
            f"{origin(cls)} needs the operator name {kind!r}, "
            f"which belongs to {origin(holder)}; rename the class"
        )
    names[kind] = cls
    _registry.setdefault(kind, cls)
