# @package _global_
# DAC with 2, 4 and 8 options.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      experiment: transfer_walker2
      num_options: 2,4,8
      seed: range(3)
