"""Finds the OpenCL device that a policy asks for."""

import sys
import warnings
from pathlib import Path
from typing import Any

from axfuse.runtime.kernels.opencl.gather import Program, program_for

_GPU_NODES = ("dri/renderD*", "nvidia*", "kfd", "dxg", "mali*", "kgsl*", "galcore")


class Unavailable(Exception):
    """Says what is missing, and what to do about it."""


def select_program(policy: str) -> Program | None:
    """The kernel, built for the policy's device. None leaves the work to the CPU."""
    if policy == "opencl" or (policy == "auto" and _may_have_gpu()):
        try:
            return _program(gpu_only=policy == "auto")
        except Unavailable:
            pass
    return None


def warn_if_unavailable() -> None:
    try:
        _program(gpu_only=False)
    except Unavailable as reason:
        message = f"policy 'opencl' falls back to the CPU kernel: {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _may_have_gpu() -> bool:
    """Loading pyopencl and the drivers is slow, and Linux can rule a GPU out without them."""
    if sys.platform != "linux" or "pyopencl" in sys.modules:
        return True
    return any(any(Path("/dev").glob(node)) for node in _GPU_NODES)


def _program(*, gpu_only: bool) -> Program:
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
    for device in gpus if gpu_only else dict.fromkeys(gpus + devices):
        try:
            return program_for(device)
        except cl.Error as error:
            reason = f"{device.name} cannot build the kernel ({error})"
    raise Unavailable(f"{reason}; install your GPU's OpenCL driver, or PoCL (pocl-opencl-icd)")
