"""Turns PyTorch models into ONNX, and a tail that ONNX cannot express into a sidecar."""
