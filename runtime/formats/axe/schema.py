"""The names that the writer and the reader of pipeline.toml agree on."""

import dataclasses
from collections.abc import Mapping

from axfuse.ir.operator import Operator

MANIFEST = "pipeline.toml"
VERSION = "1.0"

KIND, MODULE = "op", "defined-in"
LOAD = "load"
"""The kind of a compiled model's step, after `op.load`."""


def parameters(cls: type[Operator]) -> Mapping[str, dataclasses.Field[object]]:
    """The fields that a step stores, by their keys."""
    fields = (field for field in dataclasses.fields(cls) if field.init and field.name != "name")
    return {f"{x.name}-parameter" if x.name == KIND else x.name: x for x in fields}


def sequence_type(field: dataclasses.Field[object]) -> type:
    """What a plain TOML array stands for in this field."""
    return list if "list" in str(field.type).lower() else tuple
