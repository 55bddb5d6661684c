# ConvNeXt-B, from torchvision
defaults: [/schema/model/torchvision@_here_, _self_]
name: convnext_base
