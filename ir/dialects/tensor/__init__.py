"""The operators of float models that passes reason about. Images are NCHW here, as in ONNX."""
