# MobileNetV2, from torchvision
defaults: [/schema/model/torchvision@_here_, _self_]
name: mobilenet_v2
