# @package _global_
# Transfer from fish-upright to fish-downleft.
env: [fish-upright, fish-downleft]
