import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import RescaleAction, TransformAction
from stable_baselines3 import PPO

from tests.support import Samples, changed, tiny, training_state
from tests.test_learning import SEED, Corridor, Point, score, small

SEEN = spaces.Dict(
    {
        "image": spaces.Box(0, 255, (16, 16, 3), np.uint8),
        "x": spaces.Box(0, 0.1, (2,)),
        "n": spaces.Discrete(3, start=4),
    }
)


def test_a_dream_keeps_to_the_spaces_follows_its_seed_and_leaves_training_alone():
    model, twin = (tiny(Samples(SEEN)).learn(20) for _ in range(2))
    env = model.dream_env(3, length=4)
    assert (env.observation_space, env.action_space) == (SEEN, spaces.Discrete(2))

    def steps(seed):
        env.seed(seed)
        env.reset()
        return [env.step(np.array([0, 1, 0])) for _ in range(12)]

    first = steps(1)
    for observation, _, dones, infos in first:
        for i, info in enumerate(infos):
            assert SEEN.contains({key: x[i] for key, x in observation.items()})
            assert not dones[i] or (SEEN.contains(info["terminal_observation"]) and info["episode"]["l"] <= 4)
    assert sum(step[2].sum() for step in first) >= 9
    np.testing.assert_equal([step[:3] for step in steps(1)], [step[:3] for step in first])
    assert any((new[0]["image"] != old[0]["image"]).any() for new, old in zip(steps(2), first, strict=True))
    for each in (model, twin):
        each.train(2)
    assert not changed(training_state(model), training_state(twin))


def test_a_dream_needs_a_replay_and_a_decoder():
    with pytest.raises(ValueError, match="the replay holds none"):
        tiny().dream_env()
    with pytest.raises(ValueError, match="needs a decoder"):
        tiny(representation="none").learn(10).dream_env()


def centred_point():
    """PPO needs actions around 0."""
    return RescaleAction(Point(), np.float32(-1), np.float32(1))


def corridor_from_zero():
    """PPO needs choices that start at 0."""
    return TransformAction(Corridor(), lambda action: action - 1, spaces.Discrete(3))


@pytest.mark.slow
@pytest.mark.medium
@pytest.mark.parametrize(
    ("task", "goal"), [(centred_point, -3), pytest.param(corridor_from_zero, 0.8, marks=pytest.mark.long)]
)
def test_ppo_learns_in_the_dream_alone(task, goal):
    """Random actions score about -7.5 and 0.1."""
    dream = small(task, exploration="random").learn(2400).dream_env(32, length=10)
    ppo = PPO("MlpPolicy", dream, n_steps=32, batch_size=256, learning_rate=2e-3, gamma=0.9, seed=SEED, device="cpu")
    print(found := score(ppo.learn(20_000), task))
    assert found > goal
