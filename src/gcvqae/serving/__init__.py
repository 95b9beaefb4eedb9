"""The HTTP service, and ONNX export."""
