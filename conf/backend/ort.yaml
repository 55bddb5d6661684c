# ONNX Runtime on the CPU
defaults: [/schema/backend/ort@_here_, _self_]
