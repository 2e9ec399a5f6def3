import numpy as np
import pytest
import torch

from sb3_dreamer.behavior.average import Average
from tests.support import tiny, tiny_agent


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


def test_adapt_learns_in_the_averaged_world_model_and_leaves_its_predictions_as_they_were():
    def adapted_after_spoiling(part):
        model = tiny().learn(40)
        for parameter in part(model.policy.agent):
            parameter.data += 0.1
        predicted = model.imagine([np.ones(3, np.float32)], [[0.5]]).observation
        model.adapt(lambda imagined: imagined.observation["observation"][..., 0] + imagined.reward, 3)
        assert np.array_equal(model.imagine([np.ones(3, np.float32)], [[0.5]]).observation, predicted)
        return torch.nn.utils.parameters_to_vector(model.policy.agent.actor.parameters())

    plain = adapted_after_spoiling(lambda agent: [])
    assert torch.equal(plain, adapted_after_spoiling(lambda agent: agent.world.parameters()))
    assert not torch.equal(plain, adapted_after_spoiling(lambda agent: agent.average.world.parameters()))
