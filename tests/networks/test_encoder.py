from copy import deepcopy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import layer_norm, pad

from dac.envs.spaces import Spaces
from dac.errors import UsageError
from dac.networks.encoder import ImageEncoder, shift_images


def make_spaces(observation, image_features=8):
    return Spaces(observation, Discrete(2), image_features)


def make_image_space(*shape):
    return Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((84, 96, 3), (1, 84, 96, 3)),
        ((4, 84, 84), (4, 84, 84, 1)),
        ((3, 64, 48, 3), (3, 64, 48, 3)),
        ((20, 30), (1, 20, 30, 1)),
        ((7, 7, 3), None),
        ((128,), None),
    ],
)
def test_height_and_width_are_found_in_any_layout(shape, expected):
    assert make_spaces(make_image_space(*shape)).leaves[0].get_image_shape() == expected


@given(st.lists(st.tuples(st.integers(-4, 4), st.integers(-4, 4)), min_size=1, max_size=4))
def test_shift_equals_a_crop_of_the_padded_image(shifts):
    images = torch.randint(256, (len(shifts), 6, 7, 2), generator=torch.manual_seed(0), dtype=torch.uint8)
    padded = pad(images.permute(0, 3, 1, 2), [4] * 4, mode="replicate").permute(0, 2, 3, 1)
    expected = [image[4 + y : 10 + y, 4 + x : 11 + x] for image, (y, x) in zip(padded, shifts, strict=True)]
    assert shift_images(images, torch.tensor(shifts)).equal(torch.stack(expected))


def test_packed_observation_keeps_other_entries_exactly_and_convolves_scaled_pixels():
    space = Dict({"camera": make_image_space(2, 21, 23, 3), "position": Box(-1e6, 1e6, (3,)), "switch": Discrete(2)})
    space.seed(0)
    spaces, observations = make_spaces(space), [space.sample() for _ in range(300)]
    packed = np.concatenate(list(map(spaces.flatten, observations)))
    assert packed.dtype == np.uint8 and packed.shape[1] == 2 * 21 * 23 * 3 + 4 * 5
    encoder = ImageEncoder(spaces, [4])
    with torch.no_grad():
        encoded, network = encoder(torch.from_numpy(packed)), encoder.networks[0]
        pixels = torch.tensor(observations[-1]["camera"]).permute(0, 3, 1, 2).flatten(0, 1) / 128 - 1
        features = network.projection(network.convolutions[0](pixels).relu().permute(1, 2, 0).flatten())
    assert encoded[-1, :3].tolist() == observations[-1]["position"].tolist()
    assert encoded[-1, 3:5].argmax() == observations[-1]["switch"]
    torch.testing.assert_close(encoded[-1, 5:], layer_norm(features, [8]).tanh(), atol=1e-4, rtol=0)
    torch.testing.assert_close(encoder.encode_minibatch(torch.from_numpy(packed)), encoded, atol=0.03, rtol=0)
    assert spaces.find_entries(["camera"], "axes") == list(range(5, 13))


def test_features_do_not_depend_on_a_constant_background():
    spaces, generator, features = make_spaces(make_image_space(20, 20)), torch.manual_seed(0), []
    encoder, foregrounds = ImageEncoder(spaces, [4]), torch.randint(50, (1, 400), generator=generator)
    foregrounds = torch.cat([foregrounds, 50 - foregrounds])
    for background in 0, torch.randint(200, (400,), generator=generator):
        images, fitted = (foregrounds + background).byte(), deepcopy(encoder)
        fitted.update_statistics(images)
        features.append(fitted(images))
    torch.testing.assert_close(*features)
    assert (features[0][0] - features[0][1]).abs().max() > 0.5


def test_invalid_images_and_layers_are_refused():
    spaces = make_spaces(make_image_space(20, 20))
    assert spaces.flatten(np.full((20, 20), 255.0)).min() == 255
    with pytest.raises(UsageError, match="integers from 0 to 255"):
        spaces.flatten(np.full((20, 20), 0.5))
    with pytest.raises(UsageError, match="too many layers"):
        ImageEncoder(spaces, [4, 4, 4])
