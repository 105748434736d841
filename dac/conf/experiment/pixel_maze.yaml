# @package _global_
# Eigenoptions in the U-shaped maze, from rendered pixels.
defaults:
  - override /algo: pixel_sac
  - override /intrinsic: eigen

env: point_maze-umaze
env_kwargs:
  from_pixels: true
action_repeat: 4
steps: 40_000
eval:
  every: 8000
