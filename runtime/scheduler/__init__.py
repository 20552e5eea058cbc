"""Shares the boards' cores among models and threads."""

from axfuse.runtime.scheduler.scheduler import Scheduler, create, current

__all__ = ["Scheduler", "create", "current"]
