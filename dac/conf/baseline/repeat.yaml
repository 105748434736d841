# @package _global_
# The flat agent with repeated random actions, for SAC.
defaults:
  - override /agent: flat
  - override /exploration: repeat

exploration:  # the best of scripts/tune_repeated_actions.py
  epsilon: 0.02
  exponent: 0.0
  max_duration: 300
