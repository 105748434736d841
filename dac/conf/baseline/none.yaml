# @package _global_
# The experiment's own agent.
