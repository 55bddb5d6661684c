# torch.compile, on the CPU or with backend.device=cuda
defaults: [/schema/backend/torch_compile@_here_, _self_]
