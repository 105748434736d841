# @package _global_
# Transfer from cheetah-run to cheetah-backward.
env: [cheetah-run, cheetah-backward]
