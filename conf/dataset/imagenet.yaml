# ImageNet's validation set: class folders, or the flat folder with its devkit or a label list
defaults: [/schema/dataset/imagenet@_here_, _self_]
