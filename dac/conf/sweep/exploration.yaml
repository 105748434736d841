# @package _global_
# Eigenoptions and both flat baselines on the sparse tasks. It requires gymnasium-robotics.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      experiment: glob(explore_*)
      baseline: none,flat,repeat
      seed: range(10)
