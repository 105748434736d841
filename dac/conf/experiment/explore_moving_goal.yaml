# @package _global_
# The large point maze, whose goal moves twice without notice. Each seed has its own goals, so reports list it as a task.
defaults:
  - override /algo: pessimistic_sac
  - override /intrinsic: eigen

env: point_maze-large
steps: 600_000
seed: 0
env_kwargs:
  episodes_per_goal: 400
  goal_seed: ${seed}
eval:
  every: 10_000
  episodes: 16
