# One subfolder per class, under dataset.path
defaults: [/schema/dataset/folder@_here_, _self_]
