# AMD Quark's 16-bit activations and 8-bit weights
defaults: [/schema/quant/a16w8@_here_, _self_]
