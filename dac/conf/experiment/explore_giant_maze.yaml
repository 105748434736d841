# @package _global_
# Exploration in the giant point maze.
defaults:
  - override /algo: pessimistic_sac
  - override /intrinsic: eigen

env: point_maze-giant
steps: 1_000_000
algo:
  gamma: 0.995
eval:
  every: 25_000
  episodes: 16
