import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_dreamer.world.salience import Salience
from sb3_dreamer.world.specs import ObservationSpec
from tests.support import Samples, runtime, tiny

SALIENCE = Salience({"image": ObservationSpec("image", (32, 48, 3))}, 4)


def maps(*boxes):
    """By channel, for boxes given as channel, top, left, side and difference from the mean image."""
    image = torch.zeros(1, 32, 48, 3)
    for channel, top, left, side, value in boxes:
        image[0, top : top + side, left : left + side, channel] = value
    return SALIENCE({"image": image}).view(4, 4, 4)


@pytest.mark.parametrize("value", [10, -10])
def test_a_small_object_has_the_map_of_a_large_one_whatever_other_colours_show(value):
    small, large = maps((0, 20, 2, 1, value), (1, 0, 30, 12, 10))[0], maps((0, 18, 0, 5, 10))[0]
    assert divmod(small.argmax().item(), 4) == (2, 0)
    assert (small - large).norm() < 0.1 * (small - maps((0, 2, 40, 1, 10))[0]).norm()


def test_maps_differ_more_the_further_an_object_has_moved():
    distances = torch.stack([(maps((0, 9, x, 1, 10)) - maps((0, 9, 0, 1, 10))).norm() for x in range(0, 40, 2)])
    assert (distances.diff() > 0).all()


def test_faint_noise_in_an_empty_channel_is_not_magnified():
    assert (maps((0, 20, 2, 1, 0.05)) - maps()).norm() < 0.1 * (maps((0, 20, 2, 1, 10)) - maps()).norm()


@pytest.mark.parametrize("steps", [20, 60])
def test_the_images_weight_rises_with_the_updates_and_no_other_weight_does(steps):
    space = spaces.Dict(image=spaces.Box(0, 255, (16, 16, 3), np.uint8), x=spaces.Box(-1, 1, (2,)))
    model = tiny(Samples(space), model_kwargs={"image_warmup": 10}, compile=False).learn(steps)
    world, batch = model.policy.agent.world, model.learner.batch(model.replay_buffer.sample(2))
    observed = world.observe(batch, runtime())
    inputs = {key: x.flatten(0, 1) for key, x in observed.inputs.items()}
    whole = world.representation.decoder.errors(observed.feature.flatten(0, 1), inputs)
    losses = world.representation.losses(observed, runtime())
    share = min(1, (model._n_updates + 1) / 10)
    torch.testing.assert_close(losses["decode_image"].flatten(), share * whole["image"])
    torch.testing.assert_close(losses["decode_x"].flatten(), whole["x"])
