# Ten of ImageNet's classes, downloaded from fast.ai unless dataset.path is set
defaults: [/schema/dataset/imagenette@_here_, _self_]
