"""Models as operators: compiled ones, and ONNX and PyTorch files that run as they are."""

from axfuse.runtime.models.compiled import CompiledModel

__all__ = ["CompiledModel"]
