# @package _global_
# Submitit on this machine, to try a sweep before it goes to Slurm
defaults:
  - override /hydra/launcher: submitit_local
hydra:
  launcher:
    timeout_min: 120
