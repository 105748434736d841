import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium.vector.utils import batch_space
from onnx.reference import ReferenceEvaluator

import dac
from dac.cli.main import main
from tests.support import make_config, make_sac_config
from tests.toy_envs import SPACE_PAIRS

FAST = {"learning_rate": 0.05}


def make_case(policy):
    """Return the exported policy's inputs for a batch, and what `predict` returns for them."""
    space = batch_space(policy.observation_space, 7)
    space.seed(0)
    observations, previous_option, generator = space.sample(), np.arange(7) % 5 - 1, torch.Generator().manual_seed(5)
    policy.seed(5)
    action, (option,) = policy.predict(observations, (previous_option,))
    action_noise = policy.agent.sample_action_noise((7,), generator).numpy()
    arrays = [
        leaf.select(observations).astype(
            np.int64 if leaf.choices else np.uint8 if leaf.get_image_shape() else np.float32
        )
        for leaf in policy.spaces.leaves
    ]
    return [*arrays, previous_option, policy.agent.sample_option_noise((7,), generator).numpy(), action_noise], (
        action,
        option,
    )


@pytest.mark.parametrize(
    ("make", "observations", "actions", "suffix"),
    [(make_config, *pair, "onnx") for pair in SPACE_PAIRS[:3]]
    + [(make_sac_config, "images", "box", "onnx"), (make_sac_config, "tuple", "binary", "pt2")],
)
def test_exported_policy_matches_predict(make, observations, actions, suffix):
    run = dac.train(make(env_kwargs={"observations": observations, "actions": actions}, steps=128, algo=FAST))
    main(["export", str(run.directory), "--out", f"policy.{suffix}"])
    inputs, expected = make_case(dac.load(run))
    if suffix == "onnx":
        evaluator = ReferenceEvaluator("policy.onnx")
        outputs = evaluator.run(None, dict(zip(evaluator.input_names, inputs, strict=True)))
    else:
        torch.save(list(map(torch.tensor, inputs)), "inputs.pt")
        call = "torch.export.load('policy.pt2').module()(*torch.load('inputs.pt'))"
        code = f"import sys; sys.modules['dac'] = None; import torch; torch.save({call}, 'outputs.pt')"
        subprocess.run([sys.executable, "-c", code], check=True)
        outputs = [tensor.detach().numpy() for tensor in torch.load("outputs.pt")]
    for output, expected_output in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(output, expected_output, atol=1e-5)
