import numpy as np
import pytest

import dac
from dac.errors import UsageError
from tests.support import assert_identical_runs, make_config, make_sac_config, make_trainer, stop_at

OBSERVATIONS = np.linspace(0, 1, 5, dtype=np.float32).reshape(5, 1, 1)
FROZEN = {"freeze": ["options", "terminations"], "steps": 192}


@pytest.mark.parametrize("make_config", [make_config, make_sac_config])
def test_added_options_train_beside_frozen_ones(make_config):
    source = dac.train(make_config(num_options=2, steps=128))
    for count in 3, 5:
        config = make_config(num_options=count, init_from=source, **FROZEN)
        initial = make_trainer(config).agent.state_dict()
        run = dac.train(config)
        old, new = (dac.load(x).inspect(OBSERVATIONS) for x in (source, run))
        for name in "action_mode", "termination":
            np.testing.assert_array_equal(new[name][:, : old[name].shape[1]], old[name])
        trained, group = dac.load(run).agent.state_dict(), count // 5
        for name in f"options.net.added.{group}.head.weight", f"high.added.{group}.head.weight", "high.master.weight":
            assert not trained[name].equal(initial[name])
        source = run


def test_run_that_adds_options_to_a_flat_agent_resumes():
    source = dac.train(make_config(agent="flat", steps=64, env="cartpole-balance"))
    settings = {"init_from": source, "freeze": ["options"], "env": "cartpole-balance"}
    dac.train(make_config(**settings, steps=128, out="run"), stop_at(64))
    assert_identical_runs(*(dac.train(make_config(**settings, steps=128, out=out)) for out in ("run", "whole")))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"num_options": 3}, "num_options=4 or more"), ({"num_options": 5, "freeze": ["master"]}, "random weights")],
)
def test_removing_options_or_freezing_a_larger_master_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        dac.train(make_config(init_from=dac.train(make_config(steps=64)), **settings))
