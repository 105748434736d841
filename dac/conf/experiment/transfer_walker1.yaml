# @package _global_
# Transfer from walker-squat to walker-stand.
env: [walker-squat, walker-stand]
