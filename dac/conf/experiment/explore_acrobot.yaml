# @package _global_
# Exploration in the sparse acrobot swing-up.
defaults:
  - override /algo: pessimistic_sac
  - override /intrinsic: eigen

env: acrobot-swingup_sparse
steps: 1_000_000
eval:
  every: 100_000
  episodes: 16
