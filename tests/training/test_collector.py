"""Whatever happens around the environments, the replay holds the episodes that they went through, or the run stops."""

import copy
import functools
import inspect
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecMonitor

from tests.support import Counter, stored, tiny


class Recording(Counter):
    """Keeps its own account of the steps that it took for the model, as the oracle of the replay."""

    def __init__(self, length, name):
        super().__init__(length, name)
        self.log = {}

    def step(self, action):
        result = super().step(action)
        self.log[self.name, self.episode] = self.t, result[2]
        return result


def replayed(model):
    """The length of each stored episode and whether it terminated, by its environment and number."""
    found = {}
    for episode in model.replay_buffer.episodes():
        name, number, t = episode.observation["observation"].T
        assert len({*zip(name, number, strict=True)}) == 1
        assert t.tolist() == list(range(len(t))) == [0, *episode.reward]
        found[int(name[0]), int(number[0])] = len(episode.reward), episode.terminated
    return found


EVENTS = {
    "nothing": lambda model, envs: None,
    "reset_all": lambda model, envs: model.env.reset(),
    "reset_last": lambda model, envs: envs[-1].reset(),
    "set_env": lambda model, envs: model.set_env(DummyVecEnv([lambda env=env: env for env in envs])),
    "set_attr": lambda model, envs: model.env.set_attr("level", 2),
}


@settings(max_examples=25)
@given(
    lengths=st.lists(st.integers(1, 5), min_size=1, max_size=3),
    events=st.lists(st.tuples(st.integers(1, 4), st.sampled_from(list(EVENTS)), st.booleans()), min_size=1, max_size=4),
)
def test_the_replay_holds_exactly_the_episodes_that_took_place(lengths, events):
    envs = [Recording(length, name) for name, length in enumerate(lengths)]
    model = tiny(VecMonitor(DummyVecEnv([lambda env=env: env for env in envs])), train_ratio=0)
    for steps, event, in_callback in events:
        happen = functools.partial(EVENTS[event], model, envs)
        callback = (lambda *_, happen=happen: happen() is None or True) if in_callback else None
        model.learn(steps * len(envs), callback, reset_num_timesteps=False)
        happen()
    assert replayed(model) == {key: value for env in envs for key, value in env.log.items()}
    if all(event in ("nothing", "set_attr") for _, event, _ in events):
        assert [env.episode for env in envs] == [sum(event[0] for event in events) // n for n in lengths]


@pytest.mark.filterwarnings("ignore:Evaluation environment")
def test_an_evaluation_on_the_users_own_object_ends_the_episode_and_leaves_the_object_usable():
    env = gym.wrappers.TimeLimit(Counter(6), 99)
    model = tiny(env, train_ratio=0).learn(5, EvalCallback(env, eval_freq=3, n_eval_episodes=1, verbose=0))
    assert list(replayed(model).values()) == [(3, False), (2, False)]
    base, episode = env.unwrapped, env.unwrapped.episode
    assert list(inspect.signature(base.reset).parameters) == ["seed", "options"]
    for twin in (copy.deepcopy(base), pickle.loads(pickle.dumps(base))):
        assert (twin.reset()[0][1], base.episode) == (episode + 1, episode)
    vars(base).update(copy.deepcopy(vars(base)))
    base.reset()
    assert base.episode == episode + 1


class ByHand(VecEnv):
    """Two copies of three steps, with stubs for all that SB3 does not need. `bend` changes what a step returns."""

    def __init__(self, bend=lambda *result: result, action_space=Counter.action_space):
        super().__init__(2, Counter.observation_space, action_space)
        self.bend, self.seen = bend, np.float32([[0, -1, 0], [1, -1, 0]])

    def reset(self):
        self.seen[:, 1] += 1
        self.seen[:, 2] = 0
        return self.seen

    def step_wait(self):
        self.seen[:, 2] += 1
        rewards, dones = self.seen[:, 2].copy(), self.seen[:, 2] == 3
        infos = [{"terminal_observation": row.copy()} if dones[0] else {} for row in self.seen]
        return self.bend(self.reset() if dones[0] else self.seen, rewards, dones, infos)

    def get_attr(self, attr_name, indices=None):
        return [None, None]

    step_async = close = set_attr = env_method = env_is_wrapped = lambda *_: None


WHOLE = {(name, number): (3, True) for name in range(2) for number in range(2)}


@pytest.mark.parametrize(
    "bend",
    [
        lambda o, r, d, i: (o, r, d, i),
        lambda o, r, d, i: [o.tolist(), r.tolist(), d.tolist(), tuple(i)],
        lambda o, r, d, i: (o.astype(float), r[:, None].astype(int), d[:, None].astype(np.float32), np.array(i)),
        lambda o, r, d, i: (*map(torch.from_numpy, (o, r, d)), i),
        lambda o, r, d, i: (o, r, d, [info | {"episode": 7} for info in i]),
    ],
    ids=["reused_array", "lists", "columns", "tensors", "own_episode_count"],
)
def test_a_vec_env_written_by_hand_is_read_rightly(bend):
    model = tiny(ByHand(bend, spaces.Discrete(2)), train_ratio=0).learn(12, log_interval=1)
    assert replayed(model) == WHOLE


def test_an_adapter_around_something_that_is_no_vec_env_is_taken_and_watched():
    class Adapter(VecEnvWrapper):
        def __init__(self):
            self.inner = ByHand()
            VecEnv.__init__(self, 2, self.inner.observation_space, self.inner.action_space)
            self.venv, self.class_attributes = object(), {}

        reset, step_wait = (lambda self: self.inner.reset()), (lambda self: self.inner.step_wait())
        get_attr = ByHand.get_attr
        step_async = seed = lambda *_: None

    model = tiny(env := Adapter(), train_ratio=0).learn(4)
    env.reset()
    assert list(replayed(model.learn(6, reset_num_timesteps=False)).values()) == [(2, False)] * 2 + [(3, True)] * 2


def test_without_a_terminal_observation_the_next_episodes_first_is_not_taken_for_it():
    with pytest.warns(UserWarning, match="terminal_observation"):
        model = tiny(ByHand(lambda o, r, d, i: (o, r, d, [{}, {}])), train_ratio=0).learn(6)
    assert stored(model, "observation/observation")[-2:].tolist() == [[0, 0, 2], [1, 0, 2]]
    assert stored(model, "is_terminal")[-2:].all()


@pytest.mark.parametrize(
    ("bend", "message"),
    [
        (lambda o, r, d, i: (o, r, d, d, i), "returned 5 values"),
        (lambda o, r, d, i: None, "returned None"),
        (lambda o, r, d, i: (o[0], r, d, i), "'observation' should be that of 2 environments"),
        (lambda o, r, d, i: (o, 1.0, d, i), "'rewards' must be numbers of shape"),
        (lambda o, r, d, i: (o, o, d, i), "'rewards' must be numbers of shape"),
        (lambda o, r, d, i: (o, [1, None], d, i), "'rewards' must be numbers of shape"),
        (lambda o, r, d, i: (o, r, False, i), "'dones' must be numbers of shape"),
        (lambda o, r, d, i: (o, r, r / 2, i), "'dones' must be true or false"),
        (lambda o, r, d, i: (o, r, d, {"a": 1, "b": 2}), "'infos' must be a list of 2 dicts"),
        (lambda o, r, d, i: (o, r, d, [None, None]), "'infos' must be a list of 2 dicts"),
        (lambda o, r, d, i: (o, r, ~d, [{"terminal_observation": o}] * 2), "'terminal_observation' should be"),
    ],
)
def test_a_vec_envs_mistake_is_named_at_the_first_step(bend, message):
    model = tiny(ByHand(bend))
    with pytest.raises(ValueError, match=f"At timestep 2: .*{message}"):
        model.learn(6)
    assert model.replay_buffer.size() == 0


def test_a_vec_env_that_resets_as_gymnasium_does_is_named():
    env = ByHand()
    env.reset = lambda: (env.seen, {})
    with pytest.raises(ValueError, match=r"reset\(\) must return the observations alone"):
        tiny(env).learn(2)
