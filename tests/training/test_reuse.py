"""Looking into a world model, and putting it to new uses."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from sb3_dreamer import Dreamer
from tests.support import DISAG_IN_STEP, Samples, changed, tiny, training_state

# A piece of the name of every weight in each part, and of none outside it.
PARTS = {
    "posterior": ("world.inputs", "world.encoder", "world.memory", "rssm.cell", "rssm.posterior"),
    "prior": ("rssm.priors", "rssm.shared_posterior"),
    "decoder": ("world.representation",),
    "heads": ("reward_head", "reward_output", "continue_head", "centering"),
    "world": ("agent.world",),
    "behavior": ("agent.actor", "agent.critic", "agent.continuation", "agent.exploration"),
}


def moved_by(model, action):
    """Of the trained networks. Their average goes on approaching a weight that has stopped."""
    before = training_state(model)
    action()
    moved = changed(before, training_state(model))
    return {name for part, name in moved if part == "policy" and not name.startswith("agent.average.")}


def reloaded(model, **arguments):
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    return Dreamer.load(file, **arguments)


@pytest.mark.parametrize("part", PARTS)
def test_frozen_weights_stay_bit_identical_in_spite_of_decay_and_momentum_and_thaw(part):
    model = tiny(**DISAG_IN_STEP, policy_kwargs={"optimizer_kwargs": {"weight_decay": 0.01}}).learn(20)
    everything = moved_by(model, lambda: model.train(2))
    own = {name for name in everything if any(piece in name for piece in PARTS[part])}
    model.freeze(part)
    model = reloaded(model)
    assert own
    assert moved_by(model, lambda: model.train(2)) == everything - own
    model.thaw(part)
    assert moved_by(model, lambda: model.train(2)) == everything


def test_freezing_is_a_setting_too_and_a_part_of_the_world_can_thaw():
    model = tiny(model_kwargs={"frozen": ["world", "behavior"]}, train_ratio=0).learn(20)
    with pytest.raises(ValueError, match="nothing to train"):
        model.train(1)
    model.thaw("heads")
    assert model.settings.model_kwargs.frozen == ("behavior", "decoder", "posterior", "prior")
    moved = moved_by(model, lambda: model.train(3))
    assert moved
    assert all(any(piece in name for piece in PARTS["heads"]) for name in moved)
    with pytest.raises(ValueError, match="Did you mean 'decoder'"):
        model.freeze("decoders")


class Probe(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, 1)

    def forward(self, observed):
        self.last = self.linear(observed.feature)  # Saving must cope with a tensor that has a history.
        return (self.last - 3).square().mean()


@pytest.mark.parametrize("detach", [True, False])
def test_an_attached_module_learns_and_shapes_the_model_unless_detached(detach):
    plain, model = (tiny(train_ratio=0, learning_rate=0.03).learn(20) for _ in range(2))
    model.attach("probe", Probe(model.sizes.feature), detach)
    for each in (plain, model):
        each.train(80)
    assert np.array_equal(model.policy.parameters_to_vector(), plain.policy.parameters_to_vector()) == detach
    model.logger.dump()
    model.train(1)
    assert model.logger.name_to_value["train/probe_loss"] < 2  # It starts near 9.


def test_an_attached_module_resumes_and_is_unpickled_only_on_request():
    model = tiny().learn(20)
    model.attach("probe", Probe(model.sizes.feature), detach=True)
    model.train(2)
    with pytest.raises(ValueError, match=r"'attached' holds Probe.*allow_pickle=True"):
        reloaded(model)
    supplied = {"attached": {"probe": Probe(model.sizes.feature)}}
    copies = [reloaded(model, allow_pickle=True), reloaded(model, custom_objects=supplied)]
    for each in (model, *copies):
        each.train(2)
    for copy in copies:
        assert not changed(training_state(model), training_state(copy))
        assert torch.equal(copy.attached["probe"].linear.weight, model.attached["probe"].linear.weight)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.attach("a b", Probe(1)), "letters, digits"),
        (lambda m: m.attach("a", m.policy.agent.world.reward_head), "shares parameters"),
        (lambda m: m.attach("a", len), "needs a torch.nn.Module"),
        (lambda m: m.attach("a", nn.LazyLinear(1)), "lazy layers"),
        (lambda m: [m.attach("a", Probe(1)) for _ in range(2)], "already"),
        (lambda m: (m.attach("reward", Probe(m.sizes.feature)), m.train(1)), "Two loss terms are called 'reward'"),
        (lambda m: m.adapt(lambda imagined: imagined.reward.sum(), 1), r"of shape \(3, \d+\), but returned shape \(\)"),
        (lambda m: m.adapt(lambda imagined: imagined.reward, 1, tasks=[1.0]), "task_size"),
        (lambda m: (m.freeze("behavior"), m.adapt(lambda imagined: imagined.reward, 1)), "thaw"),
        (lambda m: m.imagine(np.zeros((3, 3)), np.zeros((2, 1))), "need at least 3 actions"),
        (lambda m: m.imagine(np.zeros((1, 2, 3)), np.zeros((2, 1))), "same batch size"),
        (lambda m: m.imagine(np.zeros((1, 3)), [[np.nan]]), "is not an action"),
        (lambda m: m.imagine(3, 4), "list over time"),
        (lambda m: m.train_on(np.zeros((3, 3)), np.zeros((3, 1)), np.zeros(3)), r"T \+ 1 observations"),
        (lambda m: m.train_on(np.zeros((3, 3)), np.zeros((2, 1)), np.zeros(3)), r"shape \(2,\)"),
        (lambda m: m.train_on(np.zeros((3, 3)), np.zeros((2, 1)), [0, 0], [1, 0]), "Only a sequence's last step"),
        (lambda m: m.train_on(np.zeros((1, 3)), [], []), "but got 0 and 1"),
        (lambda m: m.value(None), "what predict"),
    ],
)
def test_misuse_is_named_and_moves_no_weight(call, message):
    model = tiny().learn(12)
    before = model.policy.parameters_to_vector()
    with pytest.raises((ValueError, TypeError), match=message):
        call(model)
    assert np.array_equal(before, model.policy.parameters_to_vector())


def test_imagining_gives_values_of_the_observation_space():
    seen = spaces.Dict(
        {
            "image": spaces.Box(0, 255, (3, 64, 66), np.uint8),
            "nested": spaces.Tuple([spaces.Discrete(3, start=5), spaces.Box(0, 200, (2, 3), np.uint8)]),
        }
    )
    actions = spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,))])
    model = tiny(Samples(seen, actions))
    prediction = model.imagine([seen.sample() for _ in range(2)], [actions.sample() for _ in range(5)])
    assert prediction.reward.shape == prediction.terminated.shape == (4,)
    for t in range(4):
        assert model.observation_space.contains({key: x[t] for key, x in prediction.observation.items()})
    assert tiny(representation="none").imagine(np.zeros((1, 3)), np.zeros((1, 1))).observation is None


class Slider(gym.Env):
    """Moves along a line, which ends at 10. The reward is the position."""

    observation_space, action_space = spaces.Box(-20, 20, (1,)), spaces.Box(-2, 2, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-8, 8, 1).astype(np.float32), 0
        return self.x, {}

    def step(self, action):
        self.x, self.t = np.maximum(self.x + action, -10), self.t + 1
        return self.x, float(self.x[0]) / 10, bool(self.x[0] > 10), self.t == 12, {}


SMALL = {"batch_size": 16, "batch_length": 8, "horizon": 6, "gamma": 0.8, "compile": False, "seed": 0}


@pytest.fixture(scope="module")
def slider_file():
    """A model that has seen random actions only, and whose actor has never trained."""
    shapes = {
        "policy_kwargs": {"units": 32, "task_size": 1},
        "model_kwargs": {"deter": 32, "hidden": 32, "variables": 4},
    }
    model = Dreamer("MlpPolicy", Slider(), exploration="random", train_ratio=0, **SMALL, **shapes).learn(2000)
    model.freeze("behavior")
    model.train(700)
    model.thaw()
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    return file


@pytest.mark.slow
def test_imagining_follows_the_true_dynamics(slider_file):
    actions = np.array([[1.0, -2.0], [1.5, -1.0], [2.0, 0.0], [2.0, 1.0]])[..., None]
    truth = np.array([[5.0], [0.0]]) + np.concatenate([0 * actions[:1], actions]).cumsum(0)
    prediction = Dreamer.load(slider_file).imagine(truth[:2], actions)
    np.testing.assert_allclose(prediction.observation[:2], truth[2:4], atol=1.2)
    np.testing.assert_allclose(prediction.reward[:2], truth[2:4, :, 0] / 10, atol=0.12)
    assert prediction.terminated[-1, 0] > 0.5 > 0.05 > prediction.terminated[:, 1].max()


@pytest.mark.slow
def test_adapt_learns_goals_that_were_never_rewarded_without_a_step(slider_file):
    def nearness(imagined):
        # If every step cost something, running off the line's end would be a second optimum.
        return 10 - (imagined.observation["observation"][..., 0] - 5 * imagined.task[:, 0]).abs()

    model = Dreamer.load(slider_file)
    moved = moved_by(model, lambda: model.adapt(nearness, 300, tasks=[[-1], [1]]))
    assert all(name.startswith(("agent.actor", "agent.critic", "agent.continuation")) for name in moved)
    assert (model.env, model.num_timesteps) == (None, 2000)
    for task in (-1, 1):
        env, state = Slider(), None
        observation, _ = env.reset(seed=1)
        for t in range(10):
            action, state = model.predict(observation, state, t == 0, deterministic=True, task=[task])
            observation = env.step(action)[0]
        assert observation[0] == pytest.approx(5 * task, abs=1.5)
        # From here the other goal is five steps away, which costs about 16.
        assert model.value(state, [task]) - model.value(state, [-task]) > 6


def test_training_on_a_sequence_equals_training_on_it_from_the_replay():
    arguments = {
        "train_ratio": 0,
        "batch_size": 1,
        "schedule_kwargs": {"long_every": 0},
        "policy_kwargs": {"optimizer_kwargs": {"warmup": 0}},
    }
    arguments["policy_kwargs"]["standardize"] = False
    replaying, given = (tiny(Samples(length=3), **arguments).learn(6) for _ in range(2))
    # The second episode is the one window that starts at a first row.
    windows = replaying.replay_buffer._read(np.arange(3, 8)[:, None])
    replaying.replay_buffer.sample = lambda size: windows
    replaying.train(1)
    actions = windows.previous_action[1:, 0].argmax(-1)
    given.train_on(windows.observation["observation"][:, 0], actions, [1, 1, 1], [False, False, True])
    assert given._n_updates == 1
    # Only a replayed batch is kept for the next update's imagination.
    assert all(key.startswith("previous.") for _, key in changed(training_state(replaying), training_state(given)))


def test_all_of_a_given_sequence_counts_for_the_input_statistics():
    model, observations = tiny(), np.float32([[-1, 0, 0], [3, 0, 0], [1, 0, 0]])
    model.train_on(observations, np.zeros((2, 1)), [0, 0])
    moments = model.policy.agent.world.inputs.moments["observation"]
    assert moments.variance[0].item() == pytest.approx(np.var(np.log([1 / 2, 4, 2])))


def test_adapting_moves_the_actor_after_a_schedule_has_run_out():
    model = tiny(learning_rate=lambda left: 1e-3 * left).learn(20)
    moved = moved_by(model, lambda: model.adapt(lambda imagined: imagined.action[..., 0], 1))
    assert "agent.actor.online.continuous.mean.bias" in moved


def test_adapt_forgets_the_old_tasks_statistics_and_keeps_those_of_its_own():
    def reward(imagined):
        return imagined.feature[1:, :, 0]

    def spoiled(model):
        model.policy.agent.critic.return_scale.percentiles.copy_(torch.tensor([-1e4, 1e4]))
        model.policy.agent.actor.temperature.log_weights.fill_(-20)
        return model

    plain, other = tiny().learn(12), spoiled(tiny().learn(12))
    plain.adapt(reward, 2)
    for _ in range(2):
        other.adapt(reward, 1)
    assert not changed(training_state(plain), training_state(other))


def test_samples_are_futures_of_each_member_of_the_batch():
    model = tiny().learn(12)
    rng = np.random.default_rng(0)
    observations, actions = rng.normal(size=(2, 2, 3)), rng.uniform(-1, 1, (4, 2, 1))
    model.set_random_seed(1)
    found = model.imagine(observations, actions, samples=5)
    assert (found.observation.shape, found.reward.shape, found.terminated.shape) == ((5, 3, 2, 3), (5, 3, 2), (5, 3, 2))
    assert found.observation.std(0).all()
    model.set_random_seed(1)
    by_hand = model.imagine(np.tile(observations, (1, 5, 1)), np.tile(actions, (1, 5, 1)), deterministic=False)
    np.testing.assert_array_equal(np.concatenate(found.observation, 1), by_hand.observation)
    assert model.imagine(observations[:, 0], actions[:, 0], samples=1).observation.shape == (1, 3, 3)
    with pytest.raises(ValueError, match="samples must be"):
        model.imagine(observations, actions, samples=0)
