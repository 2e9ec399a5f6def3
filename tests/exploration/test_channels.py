"""The estimators of empowerment on channels with exact dynamics, where a learned model cannot be at fault."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import integrate, stats

from sb3_dreamer.arguments import resolve
from sb3_dreamer.behavior.actor import Actor, action_noise, uniform_action
from sb3_dreamer.exploration import EXPLORATIONS
from sb3_dreamer.exploration.information import channel_information
from sb3_dreamer.exploration.mixtures import _every_sequence
from sb3_dreamer.exploration.plans import Choices, Plans
from sb3_dreamer.nn.layers import Style
from sb3_dreamer.world.rssm import PriorNoise
from sb3_dreamer.world.specs import ActionSpec, ObservationSpec, Observed, Sizes
from tests.exploration.test_disagreement import steps as imagined_steps
from tests.support import runtime

ONE_STEP, SEVERAL = ["empow_step", "empow_step_action"], ["empow_open", "empow_state", "empow_action", "empow_vim"]
TWO, THREE = ActionSpec(0, ((2, 1),)), ActionSpec(0, ((3, 1),))


class Channel:
    """A world model by hand. The state is the last two symbols sent and the last action, and noise that is drawn.

    The symbols are seen, with normal noise of deviation `noise`, and so is the drawn noise. The action is not.
    """

    def __init__(self, spec, symbols, noise=0.0, ends=False):
        self.spec, self.symbols, self.noise, self.ends = spec, torch.tensor(symbols, dtype=torch.float32), noise, ends
        self.sizes = Sizes({"x": ObservationSpec("vector", (5,))}, spec, 0, 2 + spec.size, 3, 32, Style("none"))
        self.rssm = self

    def parameters(self):
        return []

    def prior_noise(self, runtime, steps, rows):
        return PriorNoise(runtime.normal(steps, rows, 3))

    def legal(self, state):
        return None

    def terminal_probability(self, state):
        return torch.full((len(state),), float(self.ends))

    def imagine(self, state, action, noise, *others):
        return torch.cat([state[:, 1:2], action @ self.symbols[:, None], action, noise], -1)

    def observed(self, draws, rows=32):
        states = [torch.zeros(rows, self.sizes.feature)]
        for _ in range(6):
            action = uniform_action(self.spec, action_noise(self.spec, draws, rows))
            states.append(self.imagine(states[-1], action, draws.normal(rows, 3)))
        feature = torch.stack(states[3:])
        seen = torch.cat([feature[..., :2] + self.noise * draws.normal(4, rows, 2), feature[..., -3:]], -1)
        return Observed(SimpleNamespace(is_first=torch.zeros(4, rows, dtype=bool)), {"x": seen}, None, feature, None)


def estimate(name, channel, updates=300, policy=None, **options):
    if name in SEVERAL:
        options = {"empowerment_steps": 2} | options
    if name == "empow_state":
        options["sequences"] = 64
    if name == "empow_step_action":
        options["rollout_steps"] = 2
    explorer, draws = EXPLORATIONS[name](channel.sizes, **options), runtime()
    actor = Actor(channel.sizes, resolve({"policy_kwargs": policy or {}}))
    optimizer = torch.optim.Adam([*explorer.parameters(), *actor.parameters()], 1e-2)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, updates)
    for _ in range(updates):
        optimizer.zero_grad()
        sum(explorer.losses(channel, actor, channel.observed(draws), draws).values()).backward()
        optimizer.step()
        schedule.step()
    feature = channel.observed(draws).feature
    return explorer.reward(imagined_steps(feature, feature[1:]), draws).mean().item()


def binary_information(distance):
    """Of two equally likely signals this many deviations apart."""
    grid = np.linspace(-12, 12 + distance, 20_001)
    mixture = (stats.norm.pdf(grid) + stats.norm.pdf(grid, distance)) / 2
    return integrate.trapezoid(-mixture * np.log(mixture), grid) - stats.norm.entropy()


@pytest.mark.parametrize("name", ONE_STEP + SEVERAL)
@pytest.mark.parametrize(
    ("symbols", "noise", "nats"),
    [([0, 0], 0, 0), ([-1, 1], 0, math.log(2)), ([-1, 1], 1, binary_information(2))],
    ids=["none", "perfect", "noisy"],
)
def test_each_estimator_gives_the_known_answer(name, symbols, noise, nats):
    steps = 2 if name in SEVERAL else 1
    # A finer resolution than the default, whose floor would add a fifth to the variance of the noisy channel.
    found = estimate(name, Channel(TWO, symbols, noise), resolution=0.05)
    assert found == pytest.approx(steps * nats, abs=0.06 * steps)


@pytest.mark.parametrize("name", ONE_STEP + SEVERAL)
def test_nothing_can_be_done_after_an_episode_has_ended(name):
    assert abs(estimate(name, Channel(TWO, [-1, 1], ends=True), 100)) < 0.05


@pytest.mark.parametrize(
    ("name", "options", "nats"),
    [
        ("empow_open", {}, stats.entropy([1, 7])),
        ("empow_state", {}, stats.entropy([1, 7])),
        ("empow_action", {}, stats.entropy([1, 7])),
        ("empow_vim", {}, math.log(2)),
        ("empow_vim", {"reuse_actor": True}, math.log(2)),
    ],
)
def test_a_learned_source_finds_the_capacity_where_uniform_actions_fall_short(name, options, nats):
    channel = Channel(ActionSpec(0, ((8, 1),)), [1] + [0] * 7)
    assert estimate(name, channel, empowerment_steps=1, **options) == pytest.approx(nats, abs=0.06)


def test_the_temperature_sets_the_fixed_point_of_the_source():
    """With seven actions alike, q is 1 or 1/7, and ψ = ln Σ q^(1/τ)."""
    channel = Channel(ActionSpec(0, ((8, 1),)), [1] + [0] * 7)
    assert estimate("empow_step_action", channel, temperature=2) == pytest.approx(2 * math.log(1 + 7**0.5), abs=0.1)


@pytest.mark.parametrize(("effect", "nats"), [(0, 0), (1, math.log(3))])
@pytest.mark.parametrize("name", ["empow_action", "empow_vim"])
def test_a_continuous_action_carries_at_most_its_bins(name, effect, nats):
    found = estimate(name, Channel(ActionSpec(1), [effect]), 500, bins=3, empowerment_steps=1, resolution=0.01)
    # A lower bound, which a planner nears only as it learns the edges of the intervals sharply.
    assert 0.85 * nats - 0.03 < found < nats + 0.03


@pytest.mark.parametrize(
    "distribution", ["bounded_normal", "truncated_normal", "squashed_normal", "stretched_normal", "discretized"]
)
def test_a_reused_actor_finds_nothing_where_actions_do_nothing(distribution):
    policy = {"action_distribution": distribution}
    found = estimate("empow_step_action", Channel(ActionSpec(1), [0]), policy=policy, reuse_actor=True)
    assert -0.2 < found < 0.03


@pytest.mark.parametrize("distance", [0, 1, 3, 30])
def test_the_information_of_two_normals(distance):
    means = torch.tensor([0.0, distance]).view(1, 2, 1, 1).expand(4000, 2, 3, 1) + 50
    found = channel_information(means, torch.randn(means.shape)).mean()
    assert found.item() == pytest.approx(binary_information(distance), abs=0.01)


def test_inputs_that_meet_the_same_noise_tell_nothing():
    means = 20 * torch.randn(3, 1, 5, 8).expand(3, 5, 5, 8)
    assert channel_information(means, torch.randn(means.shape)).abs().max() < 1e-5


def test_few_sequences_are_enumerated_each_once():
    spec = ActionSpec(0, ((2, 2), (3, 1)))
    every = _every_sequence(spec, 2, 144)
    assert every.shape == (2, 144, 7)
    assert len(every.transpose(0, 1).flatten(1).unique(dim=0)) == 144
    assert _every_sequence(spec, 2, 143) is None


def test_plans_are_sampled_as_they_are_scored():
    plans = Plans(4, Choices(THREE, 5), 3, Channel(THREE, [0] * 3).sizes)
    for parameter in plans.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    context, every = torch.randn(1, 4), _every_sequence(THREE, 3, 27)
    chances = plans.log_prob(context.expand(27, 4), every).exp().detach()
    drawn = plans.sample(context.expand(20_000, 4), torch.rand(3, 20_000, 1)).argmax(2).T.tolist()
    counts = torch.tensor([drawn.count(list(sequence)) for sequence in itertools.product(range(3), repeat=3)])
    assert chances.sum().item() == pytest.approx(1)
    assert chances.max() > 5 * chances.min()
    torch.testing.assert_close(counts / 20_000, chances, atol=0.01, rtol=0)
