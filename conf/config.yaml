defaults:
  - schema/settings@_here_
  - model: resnet50
  - quant: none
  - backend: ort
  - dataset: sample
  - _self_
  - experiment: null
  - launcher: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null  # its copy of the config would keep the tokens of URLs
  job:
    name: runner
    chdir: false
  run:
    dir: ${output_dir}/runs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: ${output_dir}/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
    subdir: ${hydra.job.num}
