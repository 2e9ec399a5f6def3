import io

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_dreamer import Dreamer
from sb3_dreamer.agent import Agent, UpdateSpec
from sb3_dreamer.arguments import resolve
from sb3_dreamer.config.presets import PRESETS
from sb3_dreamer.world.model import REPRESENTATIONS
from sb3_dreamer.world.specs import ActionSpec, ObservationSpec
from tests.config.plain import RECIPES, Plain
from tests.support import Samples, changed, random_batch, runtime, tiny, training_state

IMAGE = ObservationSpec("image", (64, 64, 3), bounds=(0, 255))
GRID = ObservationSpec("image", (10, 10, 4), bounds=(0, 1), binary=True)


def recorded(seed=0):
    """A runtime, and the list in which it keeps its draws."""
    recorder, draws = runtime(seed), []
    uniform, normal = recorder.uniform, recorder.normal
    recorder.uniform = lambda *shape: draws.append(uniform(*shape)) or draws[-1]
    recorder.normal = lambda *shape: draws.append(normal(*shape)) or draws[-1]
    return recorder, draws


@pytest.mark.parametrize(("preset", "continuous"), RECIPES)
def test_losses_and_gradients_equal_the_plain_version(preset, continuous):
    small = {
        "horizon": 4,
        "policy_kwargs": {"units": 8, "image_depth": 3},
        "model_kwargs": {"deter": 10, "hidden": 8, "variables": 6, "classes": 4},
    }
    settings = resolve({"preset": preset, **small}, ["continuous"] * continuous)
    image, action = GRID if preset == "minatar" else IMAGE, ActionSpec(2) if continuous else ActionSpec(0, ((3, 1),))
    agent = Agent({"image": image, "x": ObservationSpec("vector", (3,))}, action, settings)
    with torch.no_grad():
        agent.critic.return_scale.percentiles[1] = 7
        for name, parameter in agent.named_parameters():
            # The posterior must differ from the prior by more than the free nats.
            parameter += (1.0 if "posterior.output.bias" in name else 0.1) * torch.randn_like(parameter)
    batch = random_batch(agent)
    pixels = torch.randint(int(image.bounds[1]) + 1, (6, 3, *image.shape), dtype=torch.uint8)
    observation, taken = batch.observation | {"image": pixels}, batch.previous_action.tanh()
    batch = batch._replace(observation=observation, previous_action=taken, start=0 * batch.start)

    recorder, draws = recorded()
    ours = agent.losses(batch, UpdateSpec(), recorder).mean_losses
    plain = Plain(agent, RECIPES[preset, continuous], continuous, iter(draws)).losses(batch)
    torch.testing.assert_close(ours, plain, rtol=2e-4, atol=1e-5)
    assert ours["prior"] > RECIPES[preset, continuous].kl[0] * RECIPES[preset, continuous].free
    trained = {name: p for name, p in agent.named_parameters() if p.requires_grad}
    found, expected = (torch.autograd.grad(sum(losses.values()), [*trained.values()]) for losses in (ours, plain))
    for name, x, y in zip(trained, found, expected, strict=True):
        assert (x - y).norm() < 2e-3 * y.norm(), name


@pytest.mark.parametrize(
    ("preset", "image", "embed", "first_map"),
    [
        ("v1", IMAGE, 32 * 32, (1, 1, 32 * 32)),
        ("v2", IMAGE, 32 * 48, (1, 1, 32 * 48)),
        ("minatar", GRID, 1024, (4, 4, 64)),
    ],
)
def test_the_image_networks_have_the_published_shapes(preset, image, embed, first_map):
    with torch.device("meta"):
        agent = Agent({"image": image}, ActionSpec(2), resolve({"preset": preset}))
    assert (agent.sizes.embed, agent.world.representation.decoder.images[0].shape) == (embed, first_map)


@pytest.mark.parametrize(
    ("preset", "traits", "rates", "steps_per_update"),
    [
        ("v1", ["continuous"], (6e-4, 8e-5, 8e-5), 5),
        ("empowerment", ["continuous"], (6e-4, 8e-5, 8e-5), 5),
        ("v2", [], (1e-4, 8e-5, 2e-4), 5),
        ("v2", ["continuous"], (3e-4, 8e-5, 8e-5), 5),
        ("genrl", ["continuous"], (1e-4, 3e-5, 3e-5), 10),
        ("minatar", [], (2e-4, 4e-5, 1e-4), 10),
    ],
)
def test_the_rates_and_the_pace_are_the_published_ones(preset, traits, rates, steps_per_update):
    s = resolve({"preset": preset}, traits)
    ratios = 1, s.actor_critic_kwargs.actor_rate, s.actor_critic_kwargs.critic_rate
    assert [s.learning_rate * ratio for ratio in ratios] == pytest.approx(rates)
    assert s.batch_size * s.batch_length / s.train_ratio == pytest.approx(steps_per_update)


@pytest.mark.parametrize("representation", REPRESENTATIONS)
@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_trains_and_resumes_with_each_representation(preset, representation):
    seen = spaces.Dict({"image": spaces.Box(0, 255, (16, 16, 1), np.uint8), "x": spaces.Box(-1, 1, (2,))})
    actions = spaces.Box(-1, 1, (2,)) if len(preset + representation) % 2 else spaces.Discrete(3)
    arguments = {"policy_kwargs": {"image_depth": 1}, "schedule_kwargs": {"initial_updates": 1, "burst": 1}}
    # Steps in V3's warm-up are too small for float32 to show.
    arguments["learning_rate"], arguments["policy_kwargs"]["optimizer_kwargs"] = 1e-2, {"warmup": 0}
    arguments["model_kwargs"] = {"free_nats": 0, "continue_head": True}
    model = tiny(Samples(seen, actions), preset=preset, representation=representation, **arguments)
    before = training_state(model)
    model.learn(12).save(file := io.BytesIO(), include=["replay_buffer"])
    loaded = Dreamer.load(file)
    for each in (model, loaded):
        each.train(1)
        each.learn_offline(1, log_interval=None)
    after = training_state(model)
    assert not changed(after, training_state(loaded))
    weights = {("policy", f"agent.{name}") for name, p in model.policy.agent.named_parameters() if p.requires_grad}
    assert weights <= changed(before, after)
