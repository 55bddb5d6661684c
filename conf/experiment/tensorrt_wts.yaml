# @package _global_
# ResNet-50 written as .wts, and built layer by layer through TensorRT's API
defaults:
  - override /model: resnet50
  - override /backend: trt
model: {save_wts: true}
options: {trt: {builder: api}}
