"""Count the steps until the giant maze is explored and solved, with one ingredient of the eigenoptions removed.

python scripts/ablate_eigenoptions.py SEED [ABLATION...]
"""

import math
import sys
from contextlib import nullcontext
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from summarize_exploration import MIN_SUCCESS_RATE

import dac
from dac.cli.compose import Composer

MAX_STEPS = 400_000
EXPLORER = "dac.training.eigenoption_explorer"
PATCHES: dict[str, Any] = {
    "none": nullcontext(),
    "transition_graph": nullcontext(),  # replaced by intrinsic.graph=neighbours
    "slow_features": patch("dac.intrinsic.slow_features.AUTOCORRELATION_POWER", 0),
    "balanced_rows": patch(
        "dac.training.replay_graph.ReplayGraph.sample_indices", lambda _, indices, *__, **___: indices.clone()
    ),
    "random_actions": patch(f"{EXPLORER}.RANDOM_ACTIONS", dac.Repeat(epsilon=0)),
    "random_delay": patch(f"{EXPLORER}.MAX_RANDOM_DELAY", 0),
    "rising_epsilon": patch(f"{EXPLORER}.EPSILON_DOUBLING_STEPS", math.inf),
}


def count_steps(ablation: str, seed: int) -> dict[str, int]:
    """Return the steps to the first reward and to the first successful evaluation, if they are within MAX_STEPS."""
    steps: dict[str, int] = {}

    def record_progress(progress: dac.Progress) -> bool:
        if progress.trainer.collector.reward_normalizer.max_return:
            steps.setdefault("first reward", progress.steps)
        if progress.scalars.get("eval/success_rate", 0) >= MIN_SUCCESS_RATE:
            steps["first success"] = progress.steps
        return progress.steps < MAX_STEPS and "first success" not in steps

    overrides = ["experiment=explore_giant_maze", f"++seed={seed}", "++threads=1", "++log.progress=false"]
    overrides += ["++intrinsic.graph=neighbours"] if ablation == "transition_graph" else []
    with PATCHES[ablation], TemporaryDirectory() as directory:
        dac.train(Composer().build_config([*overrides, f"++out={directory}"]), record_progress)
    return steps


if __name__ == "__main__":
    seed, *ablations = sys.argv[1:] or sys.exit(__doc__)
    for ablation in ablations or PATCHES:
        print(f"seed {seed}, removed {ablation}: {count_steps(ablation, int(seed))}", flush=True)
