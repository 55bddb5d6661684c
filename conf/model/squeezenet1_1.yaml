# SqueezeNet 1.1, from torchvision
defaults: [/schema/model/torchvision@_here_, _self_]
name: squeezenet1_1
