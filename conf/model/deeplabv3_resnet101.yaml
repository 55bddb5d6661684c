# The DeepLabV3 segmenter, from torchvision
defaults: [/schema/model/torchvision@_here_, _self_]
name: deeplabv3_resnet101
