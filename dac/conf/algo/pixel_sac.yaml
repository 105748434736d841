# pessimistic_sac for short runs from images.
defaults:
  - pessimistic_sac
  - _self_

batch_size: 128
learning_starts: 1000
