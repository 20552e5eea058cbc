"""Finds an OpenCL device, a GPU if there is one."""

import warnings
from contextlib import suppress
from typing import Any

from axfuse.runtime.kernels.opencl.gather import Program, program_for


class Unavailable(Exception):
    """Says what is missing, and what to do about it."""


def select_program(policy: str) -> Program | None:
    """None leaves the work to the CPU. No GPU has been measured, so `auto` never chooses one."""
    if policy == "opencl":
        with suppress(Unavailable):
            return _program()
    return None


def warn_if_unavailable() -> None:
    try:
        _program()
    except Unavailable as reason:
        message = f"policy 'opencl' falls back to the CPU kernel: {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _program() -> Program:
    try:
        import pyopencl as cl
    except ImportError as error:
        raise Unavailable(f"{error}; run pip install 'axfuse[opencl]'") from error

    def listed(query: Any) -> list[Any]:
        try:
            return list(query())
        except cl.Error:  # How OpenCL says that there are none.
            return []

    devices = [x for platform in listed(cl.get_platforms) for x in listed(platform.get_devices)]
    gpus = [device for device in devices if device.type & cl.device_type.GPU]
    reason = "there is no OpenCL device"
    for device in dict.fromkeys(gpus + devices):
        try:
            return program_for(device)
        except cl.Error as error:
            reason = f"{device.name} cannot build the kernel ({error})"
    raise Unavailable(f"{reason}; install your GPU's OpenCL driver, or PoCL (pocl-opencl-icd)")
