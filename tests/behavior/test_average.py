import copy
import io

import numpy as np
import pytest
import torch

from sb3_dreamer import Dreamer
from sb3_dreamer.behavior.average import Average
from tests.support import DISAG_IN_STEP, changed, tiny, tiny_agent


def test_the_average_spans_a_tenth_of_the_updates_and_at_most_as_many_as_asked():
    agent = tiny_agent()
    average, bias = Average(agent.world, agent.actor, updates=4), agent.world.reward_head.output.bias
    expected = 0.0
    for update in range(1, 60):
        bias.data.fill_(update)
        average.follow(with_world=True)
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


def test_buffers_are_copied_and_only_the_rewards_scales_averaged():
    agent = tiny().learn(100).policy.agent
    own, trained = (dict(each.world.named_buffers()) for each in (agent.average, agent))
    assert changed(own, trained) == {"reward_output.unit", "reward_output.log_prior"}
    assert changed(*(dict(each.world.named_parameters()) for each in (agent.average, agent)))


def in_place(model, weight):
    with torch.no_grad():
        weight.neg_()


def through_data(model, weight):
    weight.data.neg_()


def shuffled(model, weight):
    weight.data = weight.data.flip(0)


def as_a_vector(model, weight):
    model.policy.load_from_vector(1.5 * model.policy.parameters_to_vector())


def as_a_state_dict(model, weight):
    parameters = copy.deepcopy(model.get_parameters())
    parameters["policy"]["agent.actor.online.mlp.0.linear.weight"].neg_()
    model.set_parameters(parameters)


def reloaded(model):
    model.save(file := io.BytesIO())
    return Dreamer.load(file)


@pytest.mark.parametrize("edit", [in_place, through_data, shuffled, as_a_vector, as_a_state_dict])
@pytest.mark.parametrize("then", [lambda model: model, reloaded, lambda model: model.train(1) or model])
def test_after_an_edit_the_answers_are_those_of_the_edited_weights(edit, then):
    model, seen = tiny(train_ratio=12).learn(60), np.ones(3, np.float32)
    edit(model, model.policy.agent.actor.online.mlp[0].linear.weight)
    model = then(model)
    plain = tiny(actor_critic_kwargs={"average_updates": 0})
    plain.policy.load_state_dict(dict(model.policy.named_parameters()) | dict(model.policy.named_buffers()), False)
    found, expected = (each.predict(seen, episode_start=True, deterministic=True)[0] for each in (model, plain))
    assert found == pytest.approx(expected, abs=1e-6)


def test_each_of_several_edited_copies_of_the_parameters_gives_its_own_answer():
    model, actions = tiny().learn(40), []
    base = copy.deepcopy(model.get_parameters())
    for shift in (0, 0.2, 0.4, 0.6, 0):
        candidate = copy.deepcopy(base)
        candidate["policy"]["agent.actor.online.continuous.mean.bias"] += shift
        model.set_parameters(candidate)
        actions.append(model.predict(np.ones(3, np.float32), episode_start=True, deterministic=True)[0].item())
    assert actions[4] == actions[0] < actions[1] < actions[2] < actions[3]


def test_an_edit_within_an_episode_shows_in_the_next_action():
    model, seen = tiny().learn(40), np.ones(3, np.float32)
    state = model.predict(seen, episode_start=True, deterministic=True)[1]
    before = model.predict(seen, state, deterministic=True)[0]
    in_place(model, model.policy.agent.actor.online.continuous.mean.weight)
    assert model.predict(seen, state, deterministic=True)[0] != before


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
    assert not torch.equal(plain, actors_after_spoiling(lambda agent: agent.average.world.parameters()))


def test_weights_that_are_loaded_without_an_average_become_the_average_too():
    source, model = tiny(actor_critic_kwargs={"average_updates": 0}).learn(40), tiny()
    model.set_parameters(source.get_parameters(), exact_match=False)
    seen = np.ones(3, np.float32)
    assert np.array_equal(*(each.imagine([seen], [[0.5]]).observation for each in (source, model)))
    assert np.array_equal(*(each.predict(seen, episode_start=True, deterministic=True)[0] for each in (source, model)))


@pytest.mark.parametrize(("paid_batches", "expected"), [(1, 9), (1000, 3)])
@pytest.mark.parametrize("output", ["reward_output", "cost_head.output"])
def test_an_outputs_unit_lags_as_the_weights_do_unless_it_is_new(paid_batches, expected, output):
    agent = tiny_agent(model_kwargs={"reward_output": "adaptive_two_hot"}, cost_limit=1.0)
    average, trained = Average(agent.world, agent.actor, updates=4), agent.world.get_submodule(output)
    average.count.fill_(1000)
    trained.unit.fill_(9)
    trained.counts.fill_(paid_batches)
    average.follow(with_world=True)
    assert average.world.get_submodule(output).unit.item() == pytest.approx(expected)
