# Intel's OpenVINO, on the CPU
defaults: [/schema/backend/openvino@_here_, _self_]
