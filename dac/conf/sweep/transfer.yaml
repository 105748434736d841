# @package _global_
# The DAC paper's six transfer pairs.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      experiment: glob(transfer_*)
      agent: dac,flat,oc,ppoc,ahp,iopg
      seed: range(3)
