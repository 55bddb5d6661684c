# 16-bit floats
defaults: [/schema/quant/fp16@_here_, _self_]
