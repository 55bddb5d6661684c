# The FCOS detector, from torchvision
defaults: [/schema/model/torchvision@_here_, _self_]
name: fcos_resnet50_fpn
