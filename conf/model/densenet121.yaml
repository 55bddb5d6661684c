# DenseNet-121, from torchvision
defaults: [/schema/model/torchvision@_here_, _self_]
name: densenet121
