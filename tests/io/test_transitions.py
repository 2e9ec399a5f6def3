import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv

from tests.support import Counter, Samples, tiny


class Recorded(gym.Wrapper):
    """Keeps each episode's observations, actions, rewards and end, as the environment had them."""

    def __init__(self, env):
        super().__init__(env)
        self.episodes = []

    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        self.episodes.append({"observations": [observation], "actions": [], "rewards": [], "terminations": []})
        return observation, info

    def step(self, action):
        result = self.env.step(action)
        for values, value in zip(self.episodes[-1].values(), (result[0], action, *result[1:3]), strict=True):
            values.append(value)
        return result


class Wide(Counter):
    action_space = spaces.Box(2, 6, (1,))


def check(model, truth):
    policy, found = model.policy, list(model.replay_buffer.episodes())
    truth = [episode for episode in truth if episode["rewards"]]
    assert len(found) == len(truth)
    for episode, wanted in zip(found, truth, strict=True):
        steps = [policy.observation_codec.encode(x)[0] for x in wanted["observations"]]
        np.testing.assert_equal(episode.observation, {key: [step[key][0] for step in steps] for key in steps[0]})
        np.testing.assert_allclose(policy.action_codec.decode(episode.action), wanted["actions"], atol=1e-5)
        assert (episode.reward.tolist(), episode.terminated) == (wanted["rewards"], wanted["terminations"][-1])


SEEN = spaces.Dict({"image": spaces.Box(0, 255, (36, 40, 3), np.uint8), "n": spaces.Discrete(5)})


@pytest.mark.parametrize(
    ("algorithm", "policy", "make"),
    [(SAC, "MlpPolicy", Wide), (DQN, "MultiInputPolicy", lambda: Samples(SEEN, length=3))],
)
@pytest.mark.parametrize("kept", [10, 5])
def test_an_sb3_buffer_gives_the_episodes_that_the_environments_had(algorithm, policy, make, kept):
    envs = [Recorded(make()) for _ in range(2)]
    recorder = algorithm(policy, DummyVecEnv([lambda env=env: env for env in envs]), buffer_size=2 * kept)
    (model := tiny(make())).load_episodes(recorder.learn(16).replay_buffer)
    # Eight steps each, of which a buffer of five has lost the first episode.
    check(model, [episode for env in envs for episode in env.episodes[kept == 5 :]])


def transitions():
    env = Recorded(Wide())
    for length in (3, 3, 2, 3):  # The third is left without a flag.
        env.reset()
        for _ in range(length):
            env.step(env.action_space.sample())
    arrays = {key: np.concatenate([x[key] for x in env.episodes]) for key in ("actions", "rewards", "terminations")}
    for key, part in {"observations": slice(-1), "next_observations": slice(1, None)}.items():
        arrays[key] = np.concatenate([x["observations"][part] for x in env.episodes])
    return arrays, env.episodes


@pytest.mark.parametrize("form", ["dict", "file", "d4rl", "episodes"])
def test_plain_transitions_are_cut_at_ends_and_at_jumps(form, tmp_path):
    data, truth = transitions()
    if form == "file":
        np.savez(path := tmp_path / "transitions.npz", **data)
        data = path
    elif form == "d4rl":
        data |= {"terminals": data.pop("terminations")[:, None] * 1.0, "timeouts": np.arange(11) == 5, "name": "x"}
    model = tiny(Wide()).learn_offline(1, truth if form == "episodes" else data)
    check(model, truth)


def test_a_timeout_ends_an_episode_even_if_the_next_starts_in_the_same_place():
    still = {key: np.zeros((4, 3)) for key in ("observations", "next_observations")}
    rest = {"actions": np.full((4, 1), 3), "rewards": np.ones(4), "terminals": np.zeros(4), "timeouts": [1, 0, 0, 0]}
    (model := tiny(Wide())).load_episodes(still | rest)
    assert [len(episode.reward) for episode in model.replay_buffer.episodes()] == [1, 3]


def test_faulty_transitions_are_named_and_nothing_is_added():
    data, model = transitions()[0], tiny(Wide())
    unscaled, saving = (
        ReplayBuffer(4, Wide.observation_space, Wide.action_space, "cpu", 1, frugal, not frugal) for frugal in (0, 1)
    )
    with pytest.raises(ValueError, match="It is empty"):
        model.load_episodes(unscaled)
    unscaled.add(np.zeros(3), np.ones(3), np.array([5.0]), 0, 0, [{}])
    faulty = [
        (data | {"rewards": data["rewards"][1:]}, "one row for each transition"),
        ({key: x for key, x in data.items() if key != "terminations"}, "lacks 'terminations'"),
        ({key: x for key, x in data.items() if key != "next_observations"}, r"T \+ 1 observations"),
        (data | {"next_observations": data["next_observations"][:, :2]}, "same shape"),
        (unscaled, "scaled to between -1 and 1"),
        (saving, "optimize_memory_usage"),
    ]
    for source, message in faulty:
        with pytest.raises(ValueError, match=message):
            model.load_episodes([data, source])
    assert not model.replay_buffer.size()
    with pytest.warns(UserWarning, match="unshuffled"):
        model.load_episodes({key: x[::-1] for key, x in data.items()})
