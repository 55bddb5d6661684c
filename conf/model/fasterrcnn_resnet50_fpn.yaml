# The Faster R-CNN detector, from torchvision
defaults: [/schema/model/torchvision@_here_, _self_]
name: fasterrcnn_resnet50_fpn
