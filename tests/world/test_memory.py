import pytest
import torch
from gymnasium import spaces

from sb3_dreamer.world.memory import Memory
from tests.support import Samples, random_batch, runtime, tiny, tiny_agent


def test_the_loss_is_zero_just_where_the_units_hold_the_discounted_sums_of_their_episode():
    agent = tiny_agent()
    memory, batch = Memory(agent.sizes, 16), random_batch(agent)
    observed = agent.world.observe(batch, runtime())
    terms = 0.1 * memory.moments(observed.inputs["x"] @ memory.projection)
    # Window 2 starts in the middle of an episode, so its first state is trusted.
    sums = torch.zeros(6, 3, 2)
    sums[0] = torch.randn(3, 2)
    for t in range(1, 6):
        for b in range(3):
            first = max([0, *(s for s in range(t + 1) if batch.is_first[s, b])])
            before = 0 if batch.is_first[first, b] else 0.99**t * sums[0, b]
            sums[t, b] = before + sum(0.99 ** (t - s) * terms[s, b] for s in range(first, t))
    feature = observed.feature.detach().clone()
    feature[..., :2] = 0.7 * sums / memory.size
    assert memory.loss(observed._replace(feature=feature))[0].max() < 1e-9
    feature[4, 2, 0] += 0.7
    errors = memory.loss(observed._replace(feature=feature))[0]
    assert errors[4, 2].item() == pytest.approx(0.5, abs=1e-4)
    assert errors.sum().item() == pytest.approx(0.5, abs=1e-4)


def test_a_frozen_model_keeps_its_statistics():
    model = tiny(Samples(spaces.Discrete(3)), compile=False).learn(20)
    before = model.policy.agent.world.memory.size.clone()
    assert (before != 0.1).all()
    model.freeze("posterior")
    assert torch.equal(model.learn(20).policy.agent.world.memory.size, before)


def test_a_representation_that_leaves_distractors_out_gets_no_memory_loss():
    assert tiny(representation="inverse").policy.agent.world.memory is None
