"""The peers of scripts/benchmark.py, on EnvPool: PPO at the matched shape, and SAC with its defaults.

sb3-cnn is Stable-Baselines3's PPO with CnnPolicy, on a Gymnasium TASK.

    python scripts/peers.py {envpool,sb3,sbx,sb3-sac,sbx-sac,sb3-cnn} TASK [STEPS]

With STEPS it trains for that long, and SAC prints its final return. Otherwise, for each number of steps that it
reads, it continues for at least that many and prints its steps per second. It does not import dac, so it can run in
its own environment.
"""

import sys
import time
from typing import Any

import envpool
import gymnasium
import numpy as np

NUM_ENVS, N_STEPS, BATCH_SIZE, EPOCHS, HIDDEN = 64, 64, 512, 5, [64, 64]
IMAGE_N_STEPS = 32


def make_pool(task: str, num_envs: int = NUM_ENVS) -> Any:
    return envpool.make_gymnasium(task.title().replace("-", "") + "-v1", num_envs=num_envs)


def simulate(task: str) -> None:
    pool = make_pool(task)
    pool.reset()
    actions = np.random.default_rng(0).uniform(-1, 1, (100, NUM_ENVS, *pool.action_space.shape))
    for steps in map(int, sys.stdin):
        start, calls = time.perf_counter(), 0
        while calls * NUM_ENVS < steps or calls % 1001:  # whole episodes, with their resets
            pool.step(actions[calls % len(actions)])
            calls += 1
        print(calls * NUM_ENVS / (time.perf_counter() - start), flush=True)


def make_vec_env(task: str, num_envs: int) -> Any:
    from gymnasium.spaces import Box
    from stable_baselines3.common.vec_env import VecEnv

    pool = make_pool(task, num_envs)
    keys = list(pool.observation_space)

    def flatten_observations(observations: dict[str, Any]) -> Any:
        parts = [observations[key].reshape(len(observations[key]), -1) for key in keys]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    class EnvPoolVecEnv(VecEnv):
        def reset(self) -> Any:
            return flatten_observations(pool.reset()[0])

        def step_async(self, actions: Any) -> None:
            self.actions = actions

        def step_wait(self) -> Any:
            observations, rewards, terminated, truncated, _ = pool.step(self.actions)
            observations, done = flatten_observations(observations), terminated | truncated
            infos: list[dict[str, Any]] = [{} for _ in done]
            if done.any():
                ids = np.flatnonzero(done).astype(np.int32)
                for i in ids:
                    infos[i] = {"terminal_observation": observations[i].copy(), "TimeLimit.truncated": truncated[i]}
                observations[ids] = flatten_observations(pool.reset(ids)[0])
            return observations, rewards, done, infos

        def get_attr(self, *_: Any, **__: Any) -> Any:
            return [None] * num_envs

        set_attr = env_method = env_is_wrapped = close = get_attr

    size = flatten_observations(pool.reset()[0]).shape[1]
    return EnvPoolVecEnv(num_envs, Box(-np.inf, np.inf, (size,)), Box(-1, 1, pool.action_space.shape))


def train(library: str, task: str, steps: int | None) -> None:
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

    if library.startswith("sbx"):
        from flax.linen import relu as activation
        from sbx import PPO, SAC
    else:
        from stable_baselines3 import PPO, SAC
        from torch.nn import ReLU as activation

    class TimingCallback(BaseCallback):
        """It times whole rollouts with their updates, except the first, as dac does."""

        last_step, start, first_step = 1, 0.0, 0

        def _on_rollout_start(self) -> None:
            if self.num_timesteps >= self.last_step:
                if self.first_step:
                    print((self.num_timesteps - self.first_step) / (time.perf_counter() - self.start), flush=True)
                self.last_step = self.num_timesteps + int(sys.stdin.readline() or sys.exit())
                self.start, self.first_step = time.perf_counter(), self.num_timesteps

        def _on_step(self) -> bool:
            return True

    if library.endswith("-sac"):
        last_tenth = max(1, (steps or 0) // 10_000)  # in episodes of 1,000 steps
        model = SAC("MlpPolicy", VecMonitor(make_vec_env(task, 1)), seed=0)
        model.learn(steps or 10**9, None if steps else TimingCallback())
        print(np.mean([episode["r"] for episode in model.ep_info_buffer][-last_tenth:]))
        return
    network = {"net_arch": HIDDEN, "activation_fn": activation}
    shape = {"n_steps": N_STEPS, "batch_size": BATCH_SIZE, "n_epochs": EPOCHS}
    if library.endswith("-cnn"):
        envs = DummyVecEnv([lambda: gymnasium.make(task)] * NUM_ENVS)
        model = PPO("CnnPolicy", envs, policy_kwargs=network, seed=0, **shape | {"n_steps": IMAGE_N_STEPS})
    else:
        model = PPO("MlpPolicy", VecNormalize(make_vec_env(task, NUM_ENVS)), policy_kwargs=network, seed=0, **shape)
    model.learn(steps or 10**9, None if steps else TimingCallback())


if __name__ == "__main__":
    peer, name, *budget = sys.argv[1:]
    if peer == "envpool":
        simulate(name)
    else:
        train(peer, name, int(budget[0]) if budget else None)
