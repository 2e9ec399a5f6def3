import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from sb3_contrib.common.wrappers import ActionMasker

from sb3_dreamer import Dreamer, ReportCallback, make_env
from tests.support import Samples, tiny
from tests.test_learning import small


class Rules(gym.Env):
    """Fails on an illegal action. The masks are random, and no observation gives them away."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, action_space):
        self.action_space = action_space
        if isinstance(action_space, spaces.MultiBinary):
            self.sizes = [2] * action_space.n
        else:
            self.sizes = [action_space.n] if isinstance(action_space, spaces.Discrete) else action_space.nvec
        self.taken = set()

    def draw(self):
        self.legal = [self.np_random.permutation(size) < self.np_random.integers(1, size) for size in self.sizes]
        return np.zeros(2, np.float32)

    def action_masks(self):
        return np.concatenate(self.legal)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.draw(), {}

    def step(self, action):
        chosen = np.ravel(action - getattr(self.action_space, "start", 0))
        assert all(legal[i] for legal, i in zip(self.legal, chosen, strict=True)), "An illegal action."
        self.taken |= set(enumerate(chosen))
        self.t += 1
        return self.draw(), 0.0, self.t == 5, False, {}


@pytest.mark.parametrize(
    "space", [spaces.Discrete(4, start=-1), spaces.MultiDiscrete([3, 2, 3]), spaces.MultiBinary(3)]
)
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"exploration": "random"},
        {"exploration": "empow_open"},
        {"action_noise": {"kind": "epsilon", "amount": 0.5, "evaluation": 0.5}},
        {"schedule_kwargs": {"random_start": True}, "learning_starts": 60},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Dreamer is recurrent")  # sb3-contrib's evaluate_policy drops the state.
def test_no_illegal_action_is_taken_and_every_legal_one_is(space, arguments):
    # A report plays the task's actor, whoever collects.
    env, reports = Rules(space), None if arguments else ReportCallback(80, eval_env=Rules(space), length=4, watched=1)
    model = tiny(env, train_ratio=1, **arguments).learn(80, reports)
    assert len(env.taken) == sum(env.sizes)
    for deterministic in (True, False):
        assert evaluate_policy(model, make_env(lambda: Rules(space), n_envs=3), 6, deterministic) == (0, 0)


class Toll(gym.Env):
    """Action i pays i, and the observation is the highest legal one."""

    observation_space = action_space = spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.highest = 0, self.np_random.integers(4)
        return self.highest, {}

    def step(self, action):
        assert action <= self.highest
        self.t, self.highest = self.t + 1, self.np_random.integers(4)
        return self.highest, float(action), False, self.t == 8, {}


@pytest.mark.slow
@pytest.mark.medium
def test_the_masks_are_learned_and_bind_the_actor_in_imagination():
    model = small(lambda: ActionMasker(Toll(), lambda env: np.arange(4) <= env.highest)).learn(2400)
    # Without the masks, the actor would learn to take 3 everywhere.
    assert model.predict(np.arange(4), deterministic=True)[0].tolist() == [0, 1, 2, 3]
    shares = []

    def reward(imagined):
        shown = imagined.observation["observation"][:-1].round().reshape(imagined.reward[1:].shape)
        shares.append((imagined.action[1:].argmax(-1) > shown).float().mean().item())
        return torch.zeros_like(imagined.reward)

    model.adapt(reward, 1)
    assert shares[0] < 0.1


@pytest.mark.parametrize(
    ("masks", "message"), [([False] * 3, "no legal action"), ([True] * 4, "3"), (["a", "b", "c"], "mask")]
)
def test_faulty_masks_are_named(masks, message):
    env = ActionMasker(Samples(action_space=spaces.Discrete(3)), lambda _: np.array(masks))
    with pytest.raises(ValueError, match=rf"At timestep 0: .*({message})"):
        tiny(env).learn(1)


def test_a_model_that_learned_masks_needs_them(tmp_path):
    space = spaces.Discrete(4)
    tiny(Rules(space)).save(tmp_path / "model")
    with pytest.raises(ValueError, match="has no method action_masks"):
        Dreamer.load(tmp_path / "model", Samples(action_space=space)).learn(1)


def test_masks_can_be_turned_off():
    with pytest.raises(AssertionError, match="An illegal action"):
        tiny(Rules(spaces.Discrete(4)), policy_kwargs={"action_masks": False}).learn(50)
