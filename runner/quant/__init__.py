"""FP32 ONNX in, reduced-precision ONNX out."""
