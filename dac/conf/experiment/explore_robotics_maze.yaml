# @package _global_
# Gymnasium-Robotics' large maze, between opposite corners. It requires that package.
defaults:
  - override /algo: pessimistic_sac
  - override /intrinsic: eigen

env: gymnasium_robotics:PointMaze_Large-v3
steps: 500_000
env_kwargs:
  maze_map:
    - [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]
    - [1, r, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1]
    - [1, 0, 1, 1, 0, 1, 0, 1, 0, 1, 0, 1]
    - [1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1]
    - [1, 0, 1, 1, 1, 1, 0, 1, 1, 1, 0, 1]
    - [1, 0, 0, 1, 0, 1, 0, 0, 0, 0, 0, 1]
    - [1, 1, 0, 1, 0, 1, 0, 1, 0, 1, 1, 1]
    - [1, 0, 0, 1, 0, 0, 0, 1, 0, 0, g, 1]
    - [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]
algo:
  gamma: 0.995
eval:
  every: 50_000
  episodes: 16
