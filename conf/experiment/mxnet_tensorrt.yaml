# @package _global_
# Your MXNet checkpoint (model.prefix) on CIFAR-10 at batch 128, with and without TensorRT
defaults:
  - override /model: mxnet
  - override /dataset: cifar10
model: {input_shape: [3, 32, 32], preprocess: raw}
batch_size: 128
hydra:
  mode: MULTIRUN
  sweeper: {params: {backend: "mxnet,trt"}}
