# @package _global_
# The flat agent.
defaults:
  - override /agent: flat
