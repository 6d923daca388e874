"""Speaker segmentation and embedding, on ONNX Runtime."""
