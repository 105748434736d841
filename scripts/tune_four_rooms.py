"""Tune each linear agent on four-rooms with the same effort: a random search, then more runs of the best candidates.

    python scripts/tune_four_rooms.py oc eoc sarsa acpg

The score is the mean number of steps per episode after the goal first moves, on a seed that is never reported.
"""

import sys
from typing import Any

import numpy as np

from dac import Config
from dac.api.components import build_experiment, build_tasks

SEED, CANDIDATES, FIRST_RUNS, FINALISTS, FINAL_RUNS = 100, 48, 5, 5, 30
ACTOR = {"actor_rate": [0.001, 0.01, 0.05, 0.25, 1.0], "baseline": [False, True]}
CRITIC = {"temperature": [0.001, 0.003, 0.01, 0.03, 0.1], "critic_rate": [0.05, 0.1, 0.25, 0.5, 0.9]}
OPTIONS = {"termination_rate": [0.05, 0.25, 1.0], "epsilon": [0.01, 0.05, 0.2]}
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "oc": ("linear_oc", CRITIC | ACTOR | OPTIONS),
    "eoc": ("linear_oc", CRITIC | ACTOR | OPTIONS | {"alpha": [0.25, 0.5, 0.75]}),
    "sarsa": ("sarsa", {"temperature": np.geomspace(1e-4, 0.3, 15), "critic_rate": np.geomspace(0.02, 1, 10)}),
    "acpg": ("acpg", CRITIC | ACTOR),
}


def compute_score(agent: str, candidate: dict[str, Any], runs: int) -> float:
    settings = {"name": agent} | candidate
    intrinsic = {"name": "eigen", "alpha": settings.pop("alpha")} if "alpha" in settings else "none"
    config = Config.from_dict({"env": "four_rooms", "seed": SEED, "agent": settings, "intrinsic": intrinsic})
    experiment = build_experiment(config.resolve(), *build_tasks(config))
    return float(np.mean([experiment.train_run(run).episodes[1:, :, 1] for run in range(runs)]))


def tune_method(method: str) -> None:
    agent, space = METHODS[method]
    generator = np.random.default_rng(SEED)
    candidates = [{key: generator.choice(values).item() for key, values in space.items()} for _ in range(CANDIDATES)]
    finalists = sorted(candidates, key=lambda candidate: compute_score(agent, candidate, FIRST_RUNS))[:FINALISTS]
    for steps, index in sorted((compute_score(agent, finalist, FINAL_RUNS), i) for i, finalist in enumerate(finalists)):
        print(f"{method}: {steps:.1f} steps with {finalists[index]}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        tune_method(name)
