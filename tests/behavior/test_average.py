import numpy as np
import pytest
import torch

from sb3_dreamer.behavior.average import Average
from tests.support import DISAG_IN_STEP, tiny, tiny_agent


def test_the_average_spans_a_tenth_of_the_updates_and_at_most_as_many_as_asked():
    agent = tiny_agent()
    average, bias = Average(agent.world, agent.actor, updates=4), agent.world.reward_head.output.bias
    expected = 0.0
    for update in range(1, 60):
        bias.data.fill_(update)
        average.follow(agent.world, agent.actor, torch.tensor(True))
        average.follow(agent.world, agent.actor, torch.tensor(False))
        expected += (update - expected) / np.clip(update / 10, 1, 4)
        assert average.world.reward_head.output.bias[0].item() == pytest.approx(expected, rel=1e-5)


def test_deterministic_answers_come_from_the_average_and_samples_from_the_trained_networks():
    model, seen = tiny().learn(40), np.ones(3, np.float32)

    def answers():
        model.policy.draws.generator.manual_seed(0)
        actions = [model.predict(seen, episode_start=True, deterministic=mode)[0].item() for mode in (True, False)]
        return *actions, model.imagine([seen], [[0.5]]).observation.tolist()

    def changed_by(*parts):
        before = answers()
        for parameter in (p for part in parts for p in part.parameters()):
            parameter.data += 0.1
        return [old != new for old, new in zip(before, answers(), strict=True)]

    agent = model.policy.agent
    assert changed_by(agent.average) == [True, False, True]
    assert changed_by(agent.world, agent.actor) == [False, True, False]


def adapt(model):
    model.adapt(lambda imagined: imagined.observation["observation"][..., 0] + imagined.reward, 3)


def train_frozen(model):
    model.freeze("world")
    model.train(3)


@pytest.mark.parametrize("train", [adapt, train_frozen])
def test_actors_learn_in_the_average_of_a_world_model_that_stands_still_and_its_predictions_stay(train):
    def actors_after_spoiling(part):
        model = tiny(**DISAG_IN_STEP).learn(40)
        agent = model.policy.agent
        for parameter in part(agent):
            parameter.data += 0.1
        predicted = model.imagine([np.ones(3, np.float32)], [[0.5]]).observation
        train(model)
        assert np.array_equal(model.imagine([np.ones(3, np.float32)], [[0.5]]).observation, predicted)
        return torch.nn.utils.parameters_to_vector([*agent.actor.parameters(), *agent.exploration.parameters()])

    plain = actors_after_spoiling(lambda agent: [])
    assert torch.equal(plain, actors_after_spoiling(lambda agent: agent.world.parameters()))
    assert not torch.equal(plain, actors_after_spoiling(lambda agent: agent.average.world.parameters()))


def test_weights_that_are_loaded_without_an_average_become_the_average_too():
    source, model = tiny(actor_critic_kwargs={"average_updates": 0}).learn(40), tiny()
    model.set_parameters(source.get_parameters(), exact_match=False)
    seen = np.ones(3, np.float32)
    assert np.array_equal(*(each.imagine([seen], [[0.5]]).observation for each in (source, model)))
    assert np.array_equal(*(each.predict(seen, episode_start=True, deterministic=True)[0] for each in (source, model)))
