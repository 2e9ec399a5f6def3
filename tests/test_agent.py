"""Parameter counts, and which loss moves which network."""

import pytest
import torch

from sb3_dreamer.agent import Agent, UpdateSpec
from sb3_dreamer.arguments import resolve
from sb3_dreamer.world.specs import ActionSpec, ObservationSpec
from tests.support import random_batch, runtime, tiny_agent

PARTS = {
    "world.encoder": "encoder",
    "world.rssm.prior": "prior",
    "world.rssm": "rssm",
    "world.reward_head": "reward",
    "world.continue_head": "continue",
    "world.representation": "decoder",
    "actor": "actor",
    "critic": "critic",
    "exploration.explorer": "ensemble",
    "exploration.actor": "explorer_actor",
    "exploration.critic": "intrinsic_critic",
    "exploration.task_critic": "explorer_critic",
}
REACH = {
    "decode_x": {"decoder", "encoder", "rssm"},
    "reward": {"reward", "encoder", "rssm"},
    "continue": {"continue", "encoder", "rssm"},
    "prior": {"prior", "encoder", "rssm"},
    "posterior": {"encoder", "rssm"},
    "critic_replay": {"critic", "encoder", "rssm"},
    **{
        name: {name}
        for name in ("actor", "critic", "ensemble", "explorer_actor", "intrinsic_critic", "explorer_critic")
    },
}


def count(size, observation):
    with torch.device("meta"):
        agent = Agent({"x": observation}, ActionSpec(6), resolve({"preset": "v3", "size": size}))
    return sum(p.numel() for p in agent.parameters() if p.requires_grad)


@pytest.mark.parametrize(
    ("size", "observation", "official"),
    [
        ("1M", ObservationSpec("vector", (24,)), 640_867),
        ("1M", ObservationSpec("image", (64, 64, 3), bounds=(0, 255)), 686_846),
        ("12M", ObservationSpec("vector", (24,)), 9_738_019),
    ],
)
def test_v3_has_the_official_parameter_count(size, observation, official):
    assert count(size, observation) == official


@pytest.mark.parametrize("gradient", ["reinforce", "dynamics"])
@pytest.mark.parametrize("action", [ActionSpec(2), ActionSpec(0, ((3, 1),))])
def test_each_loss_reaches_its_networks_and_no_others(gradient, action):
    agent = tiny_agent(
        action,
        exploration="disag",
        exploration_kwargs={"task_weight": 1},
        model_kwargs={"free_nats": 0},
        actor_critic_kwargs={"gradient": gradient, "entropy_scale": 0},
    )
    batch, reach = random_batch(agent), {}
    for name in agent.losses(batch, UpdateSpec(explore=True), runtime()).losses:
        agent.zero_grad()
        agent.losses(batch, UpdateSpec(explore=True), runtime()).mean_losses[name].backward()
        moved = [key for key, p in agent.named_parameters() if p.grad is not None and p.grad.any()]
        reach[name] = {next(part for prefix, part in PARTS.items() if key.startswith(prefix)) for key in moved}
    assert reach == REACH


def test_free_nats_stop_the_kl_gradient():
    agent = tiny_agent(model_kwargs={"free_nats": 50})
    losses = agent.losses(random_batch(agent), UpdateSpec(), runtime()).mean_losses
    (losses["prior"] + losses["posterior"]).backward()
    assert (losses["prior"].item(), losses["posterior"].item()) == pytest.approx((50, 5))
    assert not any(p.grad.any() for p in agent.parameters() if p.grad is not None)


def test_acting_step_by_step_gives_the_states_of_training():
    agent = tiny_agent()
    batch = random_batch(agent)
    feature, uniform, state = agent.world.observe(batch, runtime()).feature, runtime().uniform(6, 3, 3), batch.start
    for t in range(6):
        observation = {"x": batch.observation["x"][t]}
        state = agent.world.step(state, batch.previous_action[t], observation, batch.is_first[t], uniform[t])
        torch.testing.assert_close(state, feature[t])


def test_nothing_crosses_the_start_of_an_episode():
    agent = tiny_agent()
    batch = random_batch(agent)
    assert batch.is_first[2, 0]
    action, x = batch.previous_action.clone(), batch.observation["x"].clone()
    action[:3], x[:2] = 5, 5
    other = batch._replace(start=-batch.start, previous_action=action, observation={"x": x})
    before, after = (agent.world.observe(b, runtime()).feature for b in (batch, other))
    assert torch.equal(before[2:, 0], after[2:, 0])
    assert not torch.equal(before[2, 1], after[2, 1])


def test_packing_a_state_loses_nothing():
    agent = tiny_agent()
    feature = agent.world.observe(random_batch(agent), runtime()).feature.detach()
    assert torch.equal(agent.world.rssm.unpack(agent.world.rssm.pack(feature)), feature)
