# ONNX Runtime on AMD's Ryzen AI NPU
defaults: [/schema/backend/npu@_here_, _self_]
