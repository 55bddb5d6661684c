# NVIDIA TensorRT; builds the engine even with no GPU
defaults: [/schema/backend/trt@_here_, _self_]
