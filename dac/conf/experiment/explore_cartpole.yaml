# @package _global_
# Exploration in the sparse cartpole swing-up.
defaults:
  - override /algo: pessimistic_sac
  - override /intrinsic: eigen

env: cartpole-swingup_sparse
steps: 500_000
eval:
  every: 50_000
  episodes: 16
