# @package _global_
# The Eigenoption-Critic in Pinball, with three goals.
defaults:
  - override /agent: linear_oc
  - override /intrinsic: eigen

env: pinball
