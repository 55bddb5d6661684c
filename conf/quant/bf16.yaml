# 16-bit floats with the range of FP32
defaults: [/schema/quant/bf16@_here_, _self_]
