"""With one observed symbol, imagination has the true chances, whether they depend on the history or not."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_dreamer import Dreamer
from sb3_dreamer.world.tabular import TransitionCounts
from tests.support import TINY, Samples, changed, training_state

PLAIN = {"model_kwargs": {"deter": 16, "hidden": 8}}


def tabular(env=None, **changes):
    arguments = TINY | PLAIN | {"seed": 0, "device": "cpu"} | changes
    return Dreamer("MlpPolicy", env or Samples(spaces.Discrete(5, start=2)), **arguments)


def codes(indices, classes=3):
    return torch.eye(classes)[indices]


def test_the_chances_are_a_dirichlet_posterior_with_the_weight_that_did_best_after_that_symbol():
    tally, prior = TransitionCounts(3, 2), torch.tensor([[0.2, 0.3, 0.5]])
    steps = codes([0, 0, 0, 0, 1, 1, 1, 1, 1, 1]), codes([0] * 10, 2), codes([0, 0, 0, 1, 0, 0, 0, 0, 0, 0])
    tally.add(*steps)
    torch.testing.assert_close(tally(codes([0]), codes([0], 2), prior), prior)
    # After symbol 0, these 13 steps are likeliest with a weight of 0.1. After symbol 1, the tally is wrong.
    symbol, following = codes([0] * 13 + [1] * 4), codes([0] * 8 + [1] * 4 + [2] + [2, 2, 0, 0])
    tally.score_weights(symbol, codes([0] * 17, 2), following, prior.expand(17, 3), (torch.arange(17) < 15).float())
    found = tally(codes([0, 1, 0]), codes([0, 0, 1], 2), prior.expand(3, 3))
    expected = torch.cat([(torch.tensor([0.3, 0.1, 0]) + 0.1 * prior) / 0.5, prior, prior])
    torch.testing.assert_close(found, expected)


class Fork(gym.Env):
    """Shows 0 or 1, and then 2. Action 1 leads from there to 3 or 4, by the first symbol. Then chance decides."""

    observation_space, action_space = spaces.Discrete(8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.seen = int(self.np_random.integers(2))
        return self.seen, {}

    def step(self, action):
        if self.seen in (3, 4):
            self.seen = 5 + self.np_random.choice(3, p=[0.7, 0.3, 0] if action else [0, 0.5, 0.5])
        else:
            self.seen = 3 + self.cue * action if self.seen == 2 else 2
        return self.seen, 0.0, bool(self.seen > 4), False, {}


@pytest.mark.slow
@pytest.mark.parametrize("offline", [False, True])
def test_imagination_keeps_a_memory_and_has_the_true_chances(offline):
    sizes = {"model_kwargs": {"deter": 32, "hidden": 32}, "policy_kwargs": {"units": 32}}
    model = tabular(Fork(), batch_size=16, train_ratio=0 if offline else 12, exploration="random", **sizes)
    model.freeze("behavior")
    model.learn(2400)
    if offline:
        model.learn_offline(450)
    for cue, last, chances in [(0, 1, [0.7, 0.3, 0]), (1, 0, [0, 0.5, 0.5])]:
        seen = model.imagine([cue], [0, 1, last], samples=2000).observation
        assert (seen[:, 1] == 3 + cue).mean() > 0.95
        assert [(seen[:, 2] == 5 + i).mean() for i in range(3)] == pytest.approx(chances, abs=0.12)


def test_the_tally_counts_no_step_from_one_episode_into_the_next():
    shares = tabular(Fork()).learn(200).policy.agent.world.rssm.tally.shares
    assert shares[:5].sum((1, 2)).all()
    assert not shares[5:].any()


def test_a_frozen_prior_keeps_its_tally():
    model = tabular().learn(20)
    for freezes in (False, True):
        model.freeze("prior" if freezes else "heads")
        before = training_state(model)
        moved = {key for _, key in changed(before, training_state(model.learn(20))) if "average" not in key}
        assert any("tally" in key for key in moved) != freezes


def test_a_loaded_model_goes_on_exactly():
    model = tabular().learn(30)
    model.save(file := io.BytesIO())
    model.save_replay_buffer(replay := io.BytesIO())
    (loaded := Dreamer.load(file)).load_replay_buffer(replay)
    for each in (model, loaded):
        each.learn_offline(3)
    assert not changed(training_state(model), training_state(loaded))
    assert loaded.imagine([3], [0, 1]).observation.min() >= 2


@pytest.mark.parametrize(
    ("seen", "acted", "arguments", "expected"),
    [
        (spaces.Discrete(256), spaces.Discrete(16), {}, True),
        (spaces.Dict(x=spaces.Discrete(2)), spaces.MultiDiscrete([2, 3]), {"exploration": "random"}, True),
        (spaces.Discrete(257), None, {}, False),
        (spaces.Discrete(256), spaces.Discrete(17), {}, False),
        (spaces.Discrete(1), None, {}, True),
        (spaces.MultiDiscrete([3, 3]), None, {}, False),
        (spaces.Discrete(5), spaces.Box(-1, 1, (1,)), {}, False),
        (spaces.Discrete(5), None, {"exploration": "disag"}, True),
        (spaces.Discrete(5), None, {"representation": "inverse"}, False),
        (spaces.Discrete(5), None, {"model_kwargs": {"free_nats": 1}}, True),
        (spaces.Discrete(5), None, {"policy_kwargs": {"encoder_layers": 1}}, True),
        (spaces.Discrete(5), None, {"policy_kwargs": {"features_extractor_class": FlattenExtractor}}, False),
        (spaces.Discrete(5), None, {"policy_kwargs": {"features_extractor_class": None}}, True),
    ],
)
def test_it_is_the_default_unless_a_space_or_an_argument_needs_a_learned_latent(seen, acted, arguments, expected):
    model = tabular(Samples(seen, acted), **arguments).learn(12)
    assert (model.settings.model_kwargs.latent == "observation") == expected
    assert np.isfinite(model.logger.name_to_value["train/kl"])


def test_what_does_not_go_with_it_is_refused():
    asked = {"model_kwargs": {"latent": "observation"}}
    with pytest.raises(ValueError, match="needs a Discrete observation"):
        tabular(Samples(), **asked)
    with pytest.raises(ValueError, match="no other representation"):
        tabular(representation="inverse", **asked)
