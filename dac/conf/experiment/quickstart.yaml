# @package _global_
# Swing a pole up and balance it, in a minute or two.
env: cartpole-swingup
steps: 600_000
