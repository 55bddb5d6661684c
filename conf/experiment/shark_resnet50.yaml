# @package _global_
# ResNet-50 on SHARK's compiler: its top three classes beside PyTorch's
defaults:
  - override /model: resnet50
  - override /backend: shark
top_k: 3
