"""Compiles float models for the int8 device."""

from axfuse.compiler.api import build, check, compile, quantize
from axfuse.compiler.config import CompilerConfig
from axfuse.ir.errors import CompileError

__all__ = ["CompileError", "CompilerConfig", "build", "check", "compile", "quantize"]
