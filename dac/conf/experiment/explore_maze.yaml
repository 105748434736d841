# @package _global_
# Exploration in the large point maze.
defaults:
  - override /algo: pessimistic_sac
  - override /intrinsic: eigen

env: point_maze-large
steps: 200_000
eval:
  every: 10_000
  episodes: 16
