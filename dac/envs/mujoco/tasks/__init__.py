"""Every task that runs on the batched simulator."""

from dac.envs.mujoco.tasks import benchmarking, locomotion, transfer

BATCHED_TASKS = transfer.TASKS | benchmarking.TASKS | locomotion.TASKS
