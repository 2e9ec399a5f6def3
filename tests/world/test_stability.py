"""`recurrent_decay`: the state keeps following the observations, however long the model has trained."""

import pytest
import torch

from sb3_dreamer import Dreamer
from tests.support import tiny


def updated(decay, rate, *frozen):
    model = tiny(model_kwargs={"recurrent_decay": decay}, learning_rate=rate, learning_starts=1000, seed=0).learn(40)
    if frozen:
        model.freeze(*frozen)
    model.train(1)
    return dict(model.policy.agent.world.named_parameters())


@pytest.mark.parametrize(("rate", "frozen"), [(0.1, ()), (0.01, ()), (0.1, ("prior",))])
def test_only_the_trained_recurrent_matrices_decay_and_by_the_learning_rate(rate, frozen):
    plain, decayed = updated(0, rate, *frozen), updated(0.5, rate, *frozen)
    for name, weights in plain.items():
        is_frozen = frozen and name.startswith(("rssm.priors", "rssm.shared_posterior"))
        decays = name.startswith("rssm.") and name.endswith("weight") and not is_frozen
        torch.testing.assert_close(decayed[name], weights * (1 - 0.5 * rate if decays else 1), msg=name)


@pytest.mark.slow
@pytest.mark.long
def test_after_long_training_a_wrong_state_finds_back_to_the_observations():
    model = Dreamer("MlpPolicy", "Pendulum-v1", seed=0, compile=False, learning_starts=1e6).learn(10_000)
    model.freeze("behavior")
    model.train(8000)
    world, runtime = model.policy.agent.world, model.learner.runtime
    batch = model.learner.batch(model.replay_buffer.sample_long(500, 32))
    wrong = batch._replace(start=2 * torch.randn(batch.start.shape, generator=torch.Generator().manual_seed(0)))
    with torch.no_grad():
        usual, late = (
            world.losses(world.observe(x, runtime), runtime)[0]["prior"][-4:].mean(0) for x in (batch, wrong)
        )
    lost = (late > usual + 8).float().mean()
    print(f"{lost:.1%} of the states are still lost.")
    # Without the decay, about a tenth are.
    assert lost < 0.03
