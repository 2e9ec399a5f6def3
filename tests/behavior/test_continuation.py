"""Rollouts that go on where the last ones ended."""

import pytest
import torch

from sb3_dreamer.agent import RewardOverride, UpdateSpec
from sb3_dreamer.behavior.continuation import Continuation
from tests.support import random_batch, runtime, tiny_agent, with_statistics

ROWS = 12_800


def rollouts(end, survival=1.0, discount=1.0, rows=128):
    """Of one step, which leads to the state `end`."""
    return torch.full((rows, 2), end), torch.full((rows,), survival * discount)


def starts(continuation, terminal=False):
    return continuation.starts(torch.zeros(ROWS, 2), torch.full((ROWS,), terminal), runtime())[:, 0]


@pytest.mark.parametrize(("survival", "discount", "share"), [(1, 1, 0.8), (0.5, 0.5, 0.2), (1, 0, 0), (0, 1, 0)])
def test_a_share_goes_on_as_far_as_the_episodes_do(survival, discount, share):
    continuation = Continuation(2, 0.8)
    assert not starts(continuation).any()
    continuation.keep(*rollouts(1.0, float(survival), float(discount)))
    assert starts(continuation).mean() == pytest.approx(share, abs=0.02)
    assert not starts(continuation, terminal=True).any()


@pytest.mark.parametrize(("rows", "share"), [(32, 0.2), (500, 0.8)])
def test_a_batch_of_any_size_leaves_its_ends(rows, share):
    continuation = Continuation(2, 0.8)
    continuation.keep(*rollouts(1.0, rows=rows))
    assert starts(continuation).mean() == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize("spoiled", [rollouts(torch.nan), rollouts(torch.inf), rollouts(1.0, discount=torch.nan)])
def test_a_rollout_that_is_not_finite_is_dropped(spoiled):
    continuation = Continuation(2, 0.8)
    continuation.keep(*spoiled)
    assert not starts(continuation).any()
    assert all(x.isfinite().all() for x in continuation.state_dict().values())


ADAPT = UpdateSpec(
    world=False, override=RewardOverride(lambda imagined: imagined.feature[1:, :, 0], None), adapting=True
)
SHARED = {"exploration": "disag", "exploration_kwargs": {"shared_behavior": True, "task_weight": 1}}


@pytest.mark.parametrize(
    ("settings", "spec", "continues"),
    [
        ({}, ADAPT, True),
        ({"exploration": "random"}, UpdateSpec(explore=True), True),
        ({"exploration": "disag"}, UpdateSpec(explore=True), True),
        ({"exploration": "disag"}, UpdateSpec(explore=True, task=False), False),
        ({"exploration": "disag"}, UpdateSpec(explore=True, offline=True), False),
        ({"exploration": "disag"}, UpdateSpec(), False),
        (SHARED, UpdateSpec(explore=True), False),
        ({}, UpdateSpec(), False),
    ],
)
def test_only_a_task_actor_that_does_not_collect_continues(settings, spec, continues):
    agent = tiny_agent(**settings, actor_critic_kwargs={"continued_share": 0.9})
    losses = with_statistics(agent.losses, random_batch(agent), spec).losses
    assert bool(agent.continuation.chances.any()) == continues
    assert ("critic_replay" in losses) == (spec.task and not continues)


def test_adapt_reaches_states_beyond_a_horizon_from_the_replay():
    agent, seen = tiny_agent(actor_critic_kwargs={"continued_share": 0.9}), []
    override = RewardOverride(lambda imagined: seen.append(imagined.feature.detach()) or imagined.reward, None)
    with torch.no_grad():
        next(p for p in reversed([*agent.world.continue_head.parameters()]) if p.ndim == 1).fill_(30)
    for _ in range(2):
        with_statistics(agent.losses, random_batch(agent), UpdateSpec(world=False, override=override, adapting=True))
    assert (seen[1][0] == seen[0][-1]).all(-1).float().mean() > 0.4
