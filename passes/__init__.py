"""Graph transformations, and the tools to write your own."""

from axfuse.passes.manager import run_passes
from axfuse.passes.pattern import Match
from axfuse.passes.rule import Decline, fusion

__all__ = ["Decline", "Match", "fusion", "run_passes"]
