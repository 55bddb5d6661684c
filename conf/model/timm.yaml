# Any timm model, by model.name
defaults: [/schema/model/timm@_here_, _self_]
