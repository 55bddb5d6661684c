# ONNX Runtime on a DirectX 12 GPU, through DirectML
defaults: [/schema/backend/dml@_here_, _self_]
