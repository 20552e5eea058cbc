"""The interface to a kind of device, which other packages can implement."""

from axfuse.passes.target import Target
from axfuse.runtime.backends.base import Backend, Device, Instance
from axfuse.runtime.backends.registry import get_backend

__all__ = ["Backend", "Device", "Instance", "Target", "get_backend"]
