import copy
import io

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_dreamer import Dreamer, Explorer
from sb3_dreamer.agent import UpdateSpec
from sb3_dreamer.benchmarks.workloads import EXPLORERS
from sb3_dreamer.exploration.strategies import Standardizer
from tests.support import Samples, changed, random_batch, runtime, tiny, tiny_agent, training_state


class Affine(Explorer):
    def __init__(self, sizes, scale: float = 1.0, offset: float = 0.0):
        super().__init__(sizes)
        self.scale, self.offset = scale, offset

    def reward(self, imagined, runtime):
        return self.scale * imagined.action[..., 0] + self.offset


@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1e4, 0), (1, 50), (1, -50)])
@pytest.mark.parametrize("gradient", ["reinforce", "dynamics"])
def test_the_scale_and_offset_of_an_intrinsic_reward_do_not_matter(scale, offset, gradient):
    agent = tiny_agent(exploration=Affine, actor_critic_kwargs={"gradient": gradient})
    other, batch, gradients = copy.deepcopy(agent), random_batch(agent), []
    other.exploration.explorer.scale, other.exploration.explorer.offset = scale, offset
    for each in (agent, other):
        loss = each.losses(batch, UpdateSpec(explore=True), runtime()).losses["explorer_actor"]
        gradients.append(torch.autograd.grad(loss, each.exploration.actor.online.continuous.mean.bias)[0])
    assert gradients[0][0] < -0.01
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("constant", [0.0, 0.1, -7e5])
def test_a_constant_reward_is_worth_nothing(constant):
    assert Standardizer()(torch.full((5, 7), constant), torch.rand(5, 7), runtime()).abs().max() < 0.01


def test_the_weights_mix_the_two_rewards():
    def gradient(**weights):
        torch.manual_seed(0)
        options = {"shared_behavior": True, **weights}
        agent = tiny_agent(exploration="disag", exploration_kwargs=options, actor_critic_kwargs={"entropy_scale": 0})
        loss = agent.losses(random_batch(agent), UpdateSpec(explore=True), runtime()).losses["actor"]
        return torch.autograd.grad(loss, agent.actor.online.continuous.mean.weight)[0]

    intrinsic, task = gradient(intrinsic_weight=1, task_weight=0), gradient(intrinsic_weight=0, task_weight=1)
    assert not torch.allclose(intrinsic, task, atol=1e-3)
    torch.testing.assert_close(gradient(), 0.5 * intrinsic + 0.5 * task)
    torch.testing.assert_close(gradient(intrinsic_weight=3, task_weight=0.1), 3 * intrinsic + 0.1 * task)


@pytest.mark.parametrize("shared", [False, True])
def test_after_explore_until_the_explorer_rests_and_the_task_goes_on(shared):
    model = tiny(exploration="disag", exploration_kwargs={"shared_behavior": shared}, explore_until=30)
    start = training_state(model)
    middle = training_state(model.learn(30))
    assert {key for key in start if "explor" in key[1]} <= changed(start, middle)
    later = changed(middle, training_state(model.learn(30)))
    assert ("policy", "agent.actor.online.continuous.mean.weight") in later
    assert not [key for key in later if "explor" in key[1]]


def test_the_explorer_collects_and_the_task_actor_predicts():
    env = Samples(action_space=spaces.Discrete(3))
    model = tiny(env, exploration="disag", explore_until=10, train_ratio=0, schedule_kwargs={"search_after": 0})
    agent = model.policy.agent
    agent.exploration.actor.online.logits[0].bias.data[1] = agent.actor.online.logits[0].bias.data[2] = 100
    model.learn(20)
    assert env.actions == [1] * 10 + [2] * 10
    assert model.predict(np.zeros(2), episode_start=True)[0] == 2
    assert model.predict(np.zeros(2), episode_start=True, explore=True)[0] == 1


def test_random_covers_the_actions_while_the_task_actor_trains():
    env = Samples(action_space=spaces.Box(10, 20, (1,)))
    model = tiny(env, exploration="random", train_ratio=0.1)
    model.policy.agent.actor.online.continuous.mean.bias.data[:] = 100
    before = training_state(model)
    model.learn(800)
    assert np.histogram(env.actions, 4, (10, 20))[0] == pytest.approx([200] * 4, abs=50)
    assert ("policy", "agent.actor.online.continuous.std.bias") in changed(before, training_state(model))


def test_the_log_says_who_collects(capsys):
    tiny(Samples(), exploration="disag", explore_until=12, verbose=1).learn(20, log_interval=1)
    output = capsys.readouterr().out
    assert "disag collects for 12 steps" in output
    collectors = [line.split("|")[2].strip() for line in output.splitlines() if " collector " in line]
    assert collectors == ["disag", "disag", "task", "task"]


def test_a_reward_of_the_wrong_shape_is_named():
    class Wrong(Explorer):
        def reward(self, imagined, runtime):
            return imagined.feature[..., 0]

    with pytest.raises(ValueError, match=r"Wrong.reward must return .* \(3, 6\), but returned shape \(4, 6\)"):
        tiny(exploration=Wrong).learn(20)


SEEN = spaces.Dict({"image": spaces.Box(0, 255, (16, 16, 3), np.uint8), "symbol": spaces.Discrete(4)})
CASES = {
    "continuous": (Samples(action_space=spaces.Box(-2, 2, (2,))), {}, {}),
    "pixels, shared": (Samples(SEEN, spaces.MultiDiscrete([2, 3])), {}, {"shared_behavior": True}),
    "mixed, no decoder": (
        Samples(action_space=spaces.Dict({"a": spaces.Box(-1, 1, (1,)), "b": spaces.MultiBinary(2)})),
        {
            "representation": "none",
            "model_kwargs": {"latent": "tanh_normal", "priors": 2},
            "policy_kwargs": {"task_size": 2},
        },
        {"task_weight": 1},
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", EXPLORERS)
def test_each_explorer_trains_all_its_weights_resumes_whole_and_rests(name, case):
    env, arguments, options = CASES[case]
    if "shared_behavior" in options and name in ("empow_vim", "empow_step_action"):
        options = options | {"reuse_actor": True}
    model = tiny(env, exploration=name, exploration_kwargs=options, explore_until=40, **arguments)
    start = training_state(model)
    model.learn(28).train(15)
    moved = changed(start, training_state(model))
    weights = [key for key, p in model.policy.named_parameters() if p.requires_grad and ".explorer." in key]
    assert weights
    assert not [key for key in weights if ("policy", key) not in moved]

    model.save(file := io.BytesIO(), include=["replay_buffer"])
    resumed = Dreamer.load(file, env)
    for each in (model, resumed):
        each.train(2)
    assert not changed(training_state(model), training_state(resumed))

    middle = training_state(model.learn(12))
    assert not [key for key in changed(middle, training_state(model.learn(12))) if "explor" in key[1]]


@pytest.mark.parametrize(
    ("name", "options"), [*((name, {}) for name in EXPLORERS), ("empow_vim", {"reuse_actor": True})]
)
def test_an_explorers_losses_move_only_its_own_networks_and_a_reused_actor(name, options):
    agent = tiny_agent(exploration=name, exploration_kwargs=options)
    observed = agent.world.observe(random_batch(agent), runtime())
    sum(agent.exploration.losses(agent.world, agent.actor, observed, runtime()).values()).backward()
    reached = {".".join(key.split(".")[:2]) for key, p in agent.named_parameters() if p.grad is not None}
    assert reached == {"exploration.explorer", *["exploration.actor"] * bool(options)}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("disag_info", {"member": 3}, "Did you mean 'members'"),
        ("disag", {"samples": 3}, "samples"),
        ("empow_step", {"empowerment_steps": 3}, "empowerment_steps"),
        ("empow_open", {"temperature": 3}, "temperature"),
        ("empow_vim", {"temperature": 0}, r"exploration_kwargs\['temperature'\]"),
        ("empow_state", {"sequences": 1}, r"exploration_kwargs\['sequences'\]"),
    ],
)
def test_an_option_that_an_explorer_lacks_or_cannot_use_is_named(name, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tiny(exploration=name, exploration_kwargs=options)


def test_intrinsic_reward_gives_the_explorers_own_units_for_seen_and_imagined_steps():
    model = tiny(exploration=Affine, exploration_kwargs={"scale": 3, "offset": 7}).learn(20)
    seen, actions = np.zeros((3, 3), np.float32), np.array([[2], [-2], [1], [0]], np.float32)
    assert model.intrinsic_reward(seen, actions[:2]) == pytest.approx([10, 4])
    assert model.intrinsic_reward(seen[:, None], actions[:, None])[:, 0] == pytest.approx([10, 4, 8.5, 7])
    with pytest.raises(ValueError, match="at least one action"):
        model.intrinsic_reward(seen[:1], [])
    with pytest.raises(ValueError, match="exploration='random' has no intrinsic reward"):
        tiny(exploration="random").intrinsic_reward(seen, actions)
