# @package _global_
# torchvision's classifiers compiled by TVM, beside ONNX Runtime, with random weights
model: {weights: random}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: alexnet,convnext_base,densenet121,inception_v3,mnasnet1_0,mobilenet_v2,resnet18,resnet50,squeezenet1_1,vgg11_bn,vit_b_16
      backend: tvm,ort
