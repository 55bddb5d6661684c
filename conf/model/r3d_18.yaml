# The R3D-18 video classifier, from torchvision
defaults: [/schema/model/torchvision@_here_, _self_]
name: r3d_18
