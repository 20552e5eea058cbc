"""The boundary with ONNX: reading it into the IR, writing it back, and running it."""
