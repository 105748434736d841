# @package _global_
# Transfer from reacher-easy to reacher-hard.
env: [reacher-easy, reacher-hard]
