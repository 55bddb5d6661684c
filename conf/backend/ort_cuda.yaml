# ONNX Runtime on an NVIDIA GPU
defaults: [/schema/backend/ort_cuda@_here_, _self_]
