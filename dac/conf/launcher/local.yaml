# @package _global_
# This machine, with one job for each core.
defaults:
  - override /hydra/launcher: joblib

hydra:
  mode: MULTIRUN
  launcher:
    batch_size: 1
