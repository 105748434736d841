# @package _global_
# The Eigenoption-Critic in four-rooms, with four goals.
defaults:
  - override /agent: linear_oc
  - override /intrinsic: eigen

env: four_rooms
