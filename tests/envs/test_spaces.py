import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, flatten
from hypothesis import given
from hypothesis import strategies as st

from dac.envs.spaces import Spaces


def test_actions_are_scaled_to_bounds_and_clipped():
    low, high = np.array([[10, -np.inf], [0, 3]], np.float32), np.array([[14, np.inf], [np.inf, 3]], np.float32)
    spaces = Spaces(Discrete(2), Box(low, high))
    actions = spaces.to_env_actions(np.array([[0.5, -7, -7, 1], [9, 9, 9, -9]], np.float32))
    assert actions.tolist() == [[[13, -7], [0, 3]], [[14, 9], [10, 3]]] and actions.dtype == np.float32


def test_observations_flatten_as_in_gymnasium_and_spaces_round_trip():
    space = Dict([("z", Discrete(3, start=5)), ("a", Dict({"image": Box(0, 255, (2, 2), np.uint8)}))], seed=0)
    spaces, observation = Spaces.from_dict(Spaces(space, Discrete(2, start=1)).to_dict()), space.sample()
    assert spaces.observation == space and spaces.action == Discrete(2, start=1)
    assert spaces.flatten(observation).tolist() == [flatten(space, observation).tolist()]
    assert spaces.continuous_entries.tolist() == [False] * 3 + [True] * 4


@given(st.floats(-(2.0**29), 2.0**29, width=32), st.sampled_from([np.inf, 1e10, -np.inf, -1e10]))
def test_half_bounded_action_is_not_clipped_within_one_initial_deviation(bound, infinity):
    space = Box(*sorted([bound, infinity]), (1,))
    actions = Spaces(Discrete(2), space).to_env_actions(np.float32([[-0.9], [0], [0.9]]))
    assert len(np.unique(actions)) == 3 and bound not in actions and all(map(space.contains, actions))


def test_discrete_dtype_round_trips():
    space = Discrete(3, start=-1, dtype=np.int32)
    spaces = Spaces.from_dict(Spaces(space, space).to_dict())
    assert spaces.action == spaces.observation == space and spaces.to_env_actions(np.arange(3)).dtype == np.int32
    assert spaces.describe_mismatch(Spaces(Discrete(3, start=-1), Discrete(3, start=-1))) is None
