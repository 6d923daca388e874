"""Kokoro, on ONNX Runtime."""
