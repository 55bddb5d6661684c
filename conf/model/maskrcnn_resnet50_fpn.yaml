# The Mask R-CNN detector, from torchvision
defaults: [/schema/model/torchvision@_here_, _self_]
name: maskrcnn_resnet50_fpn
