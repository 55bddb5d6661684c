# MXNet, for model=mxnet
defaults: [/schema/backend/mxnet@_here_, _self_]
