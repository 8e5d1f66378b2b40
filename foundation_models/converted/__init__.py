"""Frozen models that are converted to ONNX, and run on ONNX Runtime."""
