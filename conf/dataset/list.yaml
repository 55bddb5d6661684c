# A CSV, TSV or text file of picture and label (dataset.path)
defaults: [/schema/dataset/list@_here_, _self_]
