# MnasNet 1.0, from torchvision
defaults: [/schema/model/torchvision@_here_, _self_]
name: mnasnet1_0
