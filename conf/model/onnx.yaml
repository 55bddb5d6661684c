# An ONNX file or URL (model.path)
defaults: [/schema/model/onnx@_here_, _self_]
