import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

from sb3_dreamer.experiments.playing import play
from sb3_dreamer.queries.open_loop import FUTURES, accuracy, end_to_end, open_loop_accuracy, shortened
from tests.support import Counter, runtime, tiny


@pytest.mark.parametrize(("spread", "coverage"), [(1, 0.9), (0, 0), (100, 1)])
def test_futures_from_the_true_distribution_cover_nine_in_ten(spread, coverage):
    truth, futures = torch.randn(5000, 2), spread * torch.randn(FUTURES, 5000, 2)
    error, baseline = (1 + spread**2 / FUTURES) ** 0.5, (1 + 2**2) ** 0.5
    found = accuracy(futures, truth, torch.full_like(truth, 2))[0]
    assert found == pytest.approx((error, baseline, coverage), rel=0.02)


def test_each_entry_has_its_own_error():
    truth = torch.tensor([[0.0, 0], [0, 0]])
    futures = torch.tensor([[[1.0, 300], [-7, 300]], [[1, -100], [-7, -100]]])
    assert accuracy(futures, truth, truth + torch.tensor([2, 3]))[1].tolist() == [[5, 100], [2, 3], [0, 1]]


def test_symbols_are_right_or_wrong_and_whole_numbers_do_not_wrap():
    futures = torch.tensor([[1.0, 1, 1, 1], [1, 1, 1, 1], [2, 2, 2, 2]])
    found = accuracy(futures, torch.tensor([1, 1, 2, 9]), torch.tensor([0, 0, 0, 9]), symbols=True)[0]
    assert found == (0.5, 0.75, 0.75)
    truth, last = torch.tensor([[3], [200]], dtype=torch.uint8)
    assert accuracy(torch.full((3, 1), 3.2), truth, last)[0] == (0, 197, 1)


def test_each_prediction_meets_its_own_step_and_none_crosses_a_reset(monkeypatch):
    model, env = tiny(Counter()), Counter(length=12)
    episodes = [shortened(play(model, env, None), steps) for steps in (9, 4, 7)]
    world, batch = model.policy.agent.world, end_to_end(model.policy, episodes)

    def counting(world, prefix, actions, draws):
        """Knows the environment, but runs 10% fast."""
        seen, ahead = prefix.observation["observation"], torch.arange(1, len(actions) + 1.0)[:, None, None]
        return torch.cat([seen, seen[-1] + 1.1 * ahead * torch.tensor([0, 0, 1])])

    monkeypatch.setattr("sb3_dreamer.queries.open_loop.dream", counting)
    world.decode, world.predict = lambda x, exact: {"observation": x}, lambda x: (x[:, 2], None)
    world.terminal_probability, codec = lambda x: 0 * x[:, 0], model.policy.observation_codec
    found = open_loop_accuracy(world, codec, batch, world.observe(batch, runtime()).feature, 2, 6, runtime())[0]
    assert list(found["reward"]) == [1, 2, 5, 6]
    for horizon, figures in found["reward"].items():
        assert figures == pytest.approx((0.1 * horizon, horizon, 0), abs=1e-5)
        assert found["obs_observation"][horizon] == pytest.approx((*np.divide(figures[:2], 3**0.5), 2 / 3), abs=1e-5)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(("shrink", "error"), [(1, 50), (2, 0)])
def test_an_image_is_judged_at_the_size_that_the_model_draws(monkeypatch, dtype, shrink, error):
    board = 100 * (np.indices((64, 64, 1)).sum(0) % 2)
    space = spaces.Box(0, 255, board.shape, dtype)
    env = TransformObservation(Counter(), lambda seen: (board + 10 * seen[2]).astype(dtype), space)
    model = tiny(env, policy_kwargs={"image_shrink": shrink})
    world, batch = model.policy.agent.world, end_to_end(model.policy, [shortened(play(model, env, None), 3)])

    def grey(world, prefix, actions, draws):
        """Knows the picture's mean, and nothing of its pattern."""
        seen = prefix.observation["observation"].flatten(2).float().mean(2, keepdim=True)
        return torch.cat([seen, seen[-1] + 10 * torch.arange(1, len(actions) + 1.0)[:, None, None]])

    monkeypatch.setattr("sb3_dreamer.queries.open_loop.dream", grey)
    world.decode = lambda x, exact: {"observation": x[..., None, None].expand(-1, *board.shape)}
    world.predict = lambda x: (x[:, 0], None)
    world.terminal_probability, codec = lambda x: 0 * x[:, 0], model.policy.observation_codec
    found = open_loop_accuracy(world, codec, batch, world.observe(batch, runtime()).feature, 2, 2, runtime())[0]
    assert found["obs_observation"][2][:2] == pytest.approx((error, 20), abs=1e-3)


def test_the_error_is_that_of_imagine(monkeypatch):
    model = tiny().learn(40)
    episode = shortened(play(model, Counter(length=4), None), 4)
    world, batch = model.policy.agent.inference_networks.world, end_to_end(model.policy, [episode])
    monkeypatch.setattr("sb3_dreamer.queries.open_loop.FUTURES", 2000)
    codec = model.policy.observation_codec
    found = open_loop_accuracy(world, codec, batch, world.observe(batch, runtime()).feature, 3, 2, runtime())[0]
    seen = episode.observation["observation"]
    futures = model.imagine(seen[:3], model.policy.action_codec.decode(episode.action), samples=2000).observation
    error = np.sqrt(np.mean((futures[:, -1].mean(0) - seen[-1]) ** 2))
    assert found["obs_observation"][2].error == pytest.approx(error, rel=0.03)
