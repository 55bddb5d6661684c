# An MXNet checkpoint (model.prefix, model.epoch), with MXNet in model.python
defaults: [/schema/model/mxnet@_here_, _self_]
