# Pictures with objects (dataset.path), in COCO's JSON or YOLO's text files
defaults: [/schema/dataset/coco@_here_, _self_]
