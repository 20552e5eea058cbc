"""The boundary to onnx-graphsurgeon. It is slow to import, so only its users import this."""
