# Inception v3, from torchvision
defaults: [/schema/model/torchvision@_here_, _self_]
name: inception_v3
