"""Compiles float models for the integer device."""

from axfuse.compiler.api import build, check, compile, estimate, quantize
from axfuse.compiler.config import CompilerConfig
from axfuse.ir.errors import CompileError

__all__ = ["CompileError", "CompilerConfig", "build", "check", "compile", "estimate", "quantize"]
