# Pictures with masks (dataset.path), as in Pascal VOC
defaults: [/schema/dataset/voc@_here_, _self_]
