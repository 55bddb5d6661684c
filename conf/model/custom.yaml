# A PyTorch module from your own function (model.factory=package.module.function)
defaults: [/schema/model/custom@_here_, _self_]
