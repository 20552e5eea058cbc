"""`Postamble`: the user's choice of what runs after the device."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from axfuse.runtime.postamble.naming import check_kernel, class_of, name_of


class Postamble:
    """Names the kernel that replaces a model's postamble. With none, the default runs unfused.

    A `kernel` receives float32 NCHW tensors, and a `fused_kernel` the device's raw buffers. Either
    is built as `cls(output_infos, model_width, model_height, **params)`.
    """

    def __init__(
        self,
        kernel: type | str | None = None,
        fused_kernel: type | str | None = None,
        **params: Any,
    ) -> None:
        if kernel is not None and fused_kernel is not None:
            raise ValueError("a Postamble takes kernel= or fused_kernel=, not both")
        self._slot = "fused_kernel" if kernel is None else "kernel"
        self._choice = fused_kernel if kernel is None else kernel
        self._params = params
        if self._choice is not None:
            check_kernel(self._choice)
        elif params:
            raise ValueError(
                f"no kernel receives {', '.join(params)}; name one with kernel= or fused_kernel="
            )

    @property
    def kernel(self) -> type | str | None:
        return self._choice if self._slot == "kernel" else None

    @property
    def fused_kernel(self) -> type | str | None:
        return self._choice if self._slot == "fused_kernel" else None

    @property
    def params(self) -> Mapping[str, Any]:
        return MappingProxyType(self._params)

    def kernel_class(self, *, importing: bool = True) -> type | None:
        """The class in either slot. Without `importing`, its module must be imported already."""
        if self._choice is None:
            return None
        cls = class_of(self._choice, importing=importing)
        if (wanted := getattr(cls, "postamble_slot", None)) not in (None, self._slot):
            raise ValueError(
                f"{cls.__name__} has postamble_slot {wanted!r}, "
                f"so give it as {wanted}=, not as {self._slot}="
            )
        return cls

    def as_spec(self) -> dict[str, Any]:
        """The arguments as data that TOML and JSON can hold."""
        if self._choice is None:
            return {}
        if (name := name_of(self._choice)) is None:
            raise ValueError(f"{self._choice!r} has no name to store; define it at a module's top")
        params = {key: _plain(value) for key, value in self._params.items()}
        if invalid := [key for key, value in params.items() if not _is_storable(value)]:
            raise ValueError(
                f"cannot store {', '.join(invalid)}; "
                "use numbers, strings, booleans, lists and dicts with string keys"
            )
        return {self._slot: name, **params}

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> Self:
        """The inverse of `as_spec`. It imports nothing."""
        if not isinstance(spec, Mapping) or "self" in spec or not _is_storable(_plain(spec)):
            raise ValueError(f"a postamble's spec is a dict that as_spec gave, not {spec!r}")
        return cls(**_plain(spec))

    def _identity(self) -> tuple[str, type | str | None]:
        return self._slot, self._choice and (name_of(self._choice) or self._choice)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Postamble)
            and self._identity() == other._identity()
            and _plain(self._params) == _plain(other._params)
        )

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        slot, choice = self._identity()
        arguments = {slot: choice, **self._params} if choice else {}
        return f"Postamble({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def _plain(value: Any) -> Any:
    """A copy with lists for tuples and arrays, and Python's numbers for NumPy's."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(entry) for key, entry in value.items()}
    return [_plain(entry) for entry in value] if isinstance(value, list | tuple) else value


def _is_storable(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_storable(entry) for key, entry in value.items())
    if isinstance(value, list):
        return all(map(_is_storable, value))
    return isinstance(value, str | int | float)
