# @package _global_
# A SLURM array of CPU jobs, each requeued when it is pre-empted or times out.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  mode: MULTIRUN
  launcher:
    cpus_per_task: 2
    mem_gb: 4
    timeout_min: 240
    max_num_timeout: 100  # submitit's default, 0, drops a job that times out
