# A tensorrtx .wts file (model.path), in the architecture model.name
defaults: [/schema/model/wts@_here_, _self_]
