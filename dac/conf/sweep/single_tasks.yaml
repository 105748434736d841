# @package _global_
# The DAC paper's four single tasks.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env: HalfCheetah-v5,Walker2d-v5,Hopper-v5,Swimmer-v5
      agent: dac,flat,oc,ppoc,ahp,iopg
      seed: range(3)
