import numpy as np
import pytest

import dac
from dac.cli.main import main
from dac.errors import UsageError
from examples.interest import Interest
from tests.support import (
    ECHO,
    TINY_OVERRIDES,
    assert_identical_runs,
    make_config,
    make_sac_config,
    make_trainer,
    read_weights,
    stop_at,
)

SETTINGS = {"env": "point_maze-umaze", "agent": Interest(interest_width=8), "steps": 256}


@pytest.mark.parametrize("make_config", [make_config, make_sac_config])
def test_interest_example_trains_resumes_and_loads(make_config):
    whole = dac.train(make_config(**SETTINGS, out="whole"))
    dac.train(make_config(**SETTINGS, out="resumed"), stop_at(128))
    assert_identical_runs(dac.train(make_config(**SETTINGS, out="resumed")), whole)
    initial = make_trainer(make_config(**SETTINGS)).agent.high.interest[0].weight
    assert (read_weights(whole)["high.interest.0.weight"] - initial).abs().max() > 1e-3
    assert np.isclose(dac.load(whole, trust=True).inspect(np.ones(4))["master"].sum(), 1)


def test_subclass_gets_its_parents_paper_preset_and_not_its_off_policy_agent():
    agent = "agent.name=examples.interest:Interest"
    main(["train", agent, "preset=paper", f"env={ECHO}", "steps=64", *TINY_OVERRIDES, "out=run"])
    settings = dac.Run("run").settings
    assert (settings["agent"]["usage_coef"], settings["algo"]["n_epochs"]) == (0, 5)

    class OnPolicyInterest(Interest):
        implementation = Interest.implementation

    with pytest.raises(UsageError, match="does not support algo=sac"):
        dac.Config(agent=OnPolicyInterest(), algo="sac")
