"""Piper voices, on ONNX Runtime."""
