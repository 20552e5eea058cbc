"""`axfuse devices`."""

from axfuse.cli.terminal import one_line, say
from axfuse.runtime.backends.base import Backend, Device
from axfuse.runtime.backends.registry import backend_names, get_backend
from axfuse.runtime.device_config import SETTINGS, board_model


def list_devices() -> None:
    """List each back end's boards, with their cores and settings."""
    for name in backend_names():
        try:
            backend = get_backend(name)
            lines = [y for i, x in enumerate(backend.devices()) for y in _board(backend, i, x)]
        except Exception as error:  # One missing driver must not hide the other boards.
            say(f"{name}: unavailable: {one_line(error)}")
        else:
            say(f"{name}:" if lines else f"{name}: no boards", *lines)


def _board(backend: Backend, index: int, device: Device) -> list[str]:
    kind = ", ".join(dict.fromkeys((board_model(device), device.form_factor)))
    lines = [f"  {index}: {device.name} ({kind}), {device.cores} cores"]
    for core in range(device.cores):
        values = (f"{x}={backend.read_setting(device, core, x)}" for x in ("clock", *SETTINGS))
        lines.append(f"    core {core}: {' '.join(values)}")
    return lines
