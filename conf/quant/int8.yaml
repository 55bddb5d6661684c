# Static 8-bit integers with per-channel weights, in the backend's profile
defaults: [/schema/quant/int8@_here_, _self_]
