# Eager PyTorch on the CPU
defaults: [/schema/backend/torch@_here_, _self_]
