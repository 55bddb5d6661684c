# Any torchvision model, by model.name
defaults: [/schema/model/torchvision@_here_, _self_]
