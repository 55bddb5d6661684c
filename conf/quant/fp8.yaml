# 8-bit floats (E4M3), for NVIDIA GPUs of compute capability 8.9 or later
defaults: [/schema/quant/fp8@_here_, _self_]
