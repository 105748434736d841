# @package _global_
# A SLURM array with one GPU for each job.
defaults:
  - slurm
  - _self_

device: cuda
hydra:
  launcher:
    gpus_per_node: 1
    cpus_per_task: 8
    mem_gb: 16
