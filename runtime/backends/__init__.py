"""The interface to a kind of device, which other packages can implement."""

from axfuse.passes.target import Target
from axfuse.runtime.backends.base import Backend, Description, Device, Instance
from axfuse.runtime.backends.registry import get_backend

__all__ = ["Backend", "Description", "Device", "Instance", "Target", "get_backend"]
