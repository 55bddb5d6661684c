# An MXNet .rec file (dataset.path)
defaults: [/schema/dataset/recordio@_here_, _self_]
