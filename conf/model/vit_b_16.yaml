# ViT-B/16, from torchvision
defaults: [/schema/model/torchvision@_here_, _self_]
name: vit_b_16
