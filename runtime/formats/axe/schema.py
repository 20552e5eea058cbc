"""The names that the writer and the reader of pipeline.toml agree on."""

import dataclasses
from collections.abc import Mapping

from axfuse.ir.operator import Operator, wire_fields
from axfuse.ir.parameters import LATER

MANIFEST = "pipeline.toml"
VERSION = "1.0"

KIND, MODULE = "op", "defined-in"
LOAD = "load"
"""The kind of a compiled model's step, after `op.load`."""


def parameters(cls: type[Operator]) -> Mapping[str, dataclasses.Field[object]]:
    """The fields that a step stores, by their keys."""
    return {f"{key}-parameter" if key == KIND else key: x for key, x in wire_fields(cls).items()}


def sequence_type(field: dataclasses.Field[object]) -> type:
    """What a plain TOML array stands for in this field."""
    return list if "list" in str(field.type).lower() else tuple


def is_left_out(field: dataclasses.Field[object], value: object) -> bool:
    if LATER in getattr(field.type, "__metadata__", ()):
        return value == field.default
    return value is None and field.default is None
