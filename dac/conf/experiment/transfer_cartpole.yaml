# @package _global_
# Transfer from cartpole-balance to cartpole-balance_sparse.
env: [cartpole-balance, cartpole-balance_sparse]
