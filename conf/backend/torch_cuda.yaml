# Eager PyTorch on an NVIDIA GPU
defaults: [/schema/backend/torch_cuda@_here_, _self_]
