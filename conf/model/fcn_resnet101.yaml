# The FCN segmenter, from torchvision
defaults: [/schema/model/torchvision@_here_, _self_]
name: fcn_resnet101
