# VGG-11 with batch norm, from torchvision
defaults: [/schema/model/torchvision@_here_, _self_]
name: vgg11_bn
