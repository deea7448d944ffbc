"""Export of a trained policy to ONNX."""
