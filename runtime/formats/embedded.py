"""ONNX models that arrive inside a file."""

import onnx

from axfuse.ir.errors import FormatError
from axfuse.ir.onnx.files import external_tensors


def parse_onnx(content: bytes, member: str) -> onnx.ModelProto:
    model = onnx.load_from_string(content)
    if any(external_tensors(model)):
        raise FormatError(f"{member} points at weights in another file, which is never followed")
    return model
