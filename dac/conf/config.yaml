# Every key's type, range and default is stated once, in the dataclasses of dac/config/ and dac/algorithms/.
# Those classes are the choices of agent, algo, intrinsic and exploration. `dac train --cfg job` prints the result.
defaults:
  - _self_
  - agent: dac
  - algo: null  # the agent's usual one
  - intrinsic: none
  - exploration: none
  - experiment: null
  - baseline: null
  - sweep: null
  - launcher: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null
  job:
    name: dac
    chdir: false
