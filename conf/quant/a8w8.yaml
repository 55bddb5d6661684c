# AMD Quark's 8-bit integers with float scales
defaults: [/schema/quant/a8w8@_here_, _self_]
