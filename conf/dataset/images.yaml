# One picture, a folder, a glob or a URL (dataset.path), with no labels
defaults: [/schema/dataset/images@_here_, _self_]
