# ResNet-50 with timm's a1_in1k weights
defaults: [/schema/model/timm@_here_, _self_]
name: resnet50
