# @package _global_
# Transfer from walker-walk to walker-backward.
env: [walker-walk, walker-backward]
