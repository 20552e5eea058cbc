"""Reads source models: ONNX files, QDQ models and PyTorch programs."""
