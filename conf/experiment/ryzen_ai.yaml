# @package _global_
# ResNet-50 in XINT8 on the CPU, DirectML and the Ryzen AI NPU
defaults:
  - override /model: resnet50
  - override /quant: xint8
calibration: {samples: 600}
hydra:
  mode: MULTIRUN
  sweeper: {params: {backend: "ort,dml,npu"}}
