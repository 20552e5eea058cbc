"""Settings that a model or a scheduler asks of the boards that it runs on."""

import os
import re
import warnings
from collections import UserDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

from axfuse.ir.parameters import checked, optional, whole
from axfuse.runtime.backends.base import Device
from axfuse.runtime.backends.registry import get_backend, working_backends

__all__ = [
    "SETTINGS",
    "BoardConfig",
    "DeviceConfig",
    "Setting",
    "board_model",
    "board_models",
    "env_override",
]

Override: TypeAlias = tuple[bool, int | None, int | None]

_FORM_FACTORS = {"m2": ("110m", "113m")}


@dataclass(frozen=True)
class Setting:
    """`boards` lists the models on which the setting matters, and `reason` says why."""

    summary: str
    boards: tuple[str, ...] = ()
    reason: str = ""


SETTINGS: Mapping[str, Setting] = {
    "mvm_limitation": Setting(
        "The share of the matrix-vector multiplier that a core may use, in per cent",
        ("110m", "113m"),
        "it lowers the peak power, which an M.2 slot may not supply, at some cost in speed",
    )
}


@dataclass(frozen=True)
class BoardConfig:
    """One field for each entry of `SETTINGS`. `None` leaves a setting alone."""

    mvm_limitation: int | None = None

    def __post_init__(self) -> None:
        limit = checked("mvm_limitation", self.mvm_limitation, optional(whole(1, 100)))
        object.__setattr__(self, "mvm_limitation", limit)

    def as_spec(self) -> dict[str, int]:
        return {key: x for key, x in vars(self).items() if x is not None}


class _Boards(UserDict[str, BoardConfig]):
    """Checks each entry, whenever it is set."""

    def __setitem__(self, model: str, board: BoardConfig) -> None:
        if problem := _why_unknown(model):
            raise ValueError(problem)
        if not isinstance(board, BoardConfig):
            raise ValueError(f"board {model!r} needs a BoardConfig, not {board!r}")
        super().__setitem__(model, board)


@dataclass(frozen=True)
class DeviceConfig:
    """Settings by board model, such as "110m". Boards that it doesn't name are left alone."""

    boards: Mapping[str, BoardConfig] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.boards, Mapping):
            raise ValueError(f"boards must map board models to BoardConfig, not {self.boards!r}")
        object.__setattr__(self, "boards", _Boards(self.boards))

    def for_model(self, model: str) -> BoardConfig | None:
        return self.boards.get(model)

    def explain(self) -> list[str]:
        """A line for each chosen setting, which says why it matters."""
        return [
            f"{model}: {key}={value}. {SETTINGS[key].summary}; {SETTINGS[key].reason}."
            for model, settings in self.as_spec().items()
            for key, value in settings.items()
        ]

    def as_spec(self) -> dict[str, dict[str, int]]:
        return {model: self.boards[model].as_spec() for model in sorted(self.boards)}

    @classmethod
    def from_spec(cls, spec: Mapping[str, Mapping[str, Any]]) -> Self:
        """A board that is unknown here only warns, and is kept for a machine that has it."""
        if not isinstance(spec, Mapping) or not all(isinstance(x, Mapping) for x in spec.values()):
            raise ValueError(f"a device config's spec is a dict that as_spec gave, not {spec!r}")
        boards = _Boards()
        for model, settings in spec.items():
            if unknown := [key for key in settings if key not in SETTINGS]:
                raise ValueError(f"no setting is called {unknown[0]!r}; use {', '.join(SETTINGS)}")
            if problem := _why_unknown(model):
                warnings.warn(f"{problem}. Its settings have no effect here", stacklevel=2)
            boards.data[model] = BoardConfig(**settings)
        config = cls()
        object.__setattr__(config, "boards", boards)
        return config

    def __hash__(self) -> int:
        return hash(frozenset(self.boards.items()))


def board_models() -> frozenset[str]:
    """The board models that the installed back ends know."""
    return frozenset(model for backend in working_backends() for model in backend.board_models)


def board_model(device: Device) -> str:
    """Its model, or its form factor when the model can't be told."""
    return device.model or device.form_factor


def env_override() -> Override:
    """`AXELERA_CONFIGURE_BOARD`, as whether to write settings, the clock, and the MVM limit."""
    if (text := os.environ.get("AXELERA_CONFIGURE_BOARD", "").strip()) in ("0", "1"):
        return text == "1", None, None
    if match := re.fullmatch(r"([0-9]*) *(?:, *([0-9]*))?", text):
        clock, mvm = (int(x) if x else None for x in match.groups())
        if clock != 0 and (mvm is None or 1 <= mvm <= 100):
            return True, clock, mvm
    raise ValueError(
        "AXELERA_CONFIGURE_BOARD must be 0, 1, or a clock in MHz and an MVM limit from 1 to 100, "
        f"as in '400', ',90' or '400,90'; not {text!r}"
    )


def _why_unknown(model: str) -> str:
    if model in _FORM_FACTORS:
        return f"{model!r} is a form factor; name its boards, {' and '.join(_FORM_FACTORS[model])}"
    if model not in get_backend("emulator").board_models and model not in board_models():
        return (
            f"no board is called {model!r}; the known ones are {', '.join(sorted(board_models()))}"
        )
    return ""
