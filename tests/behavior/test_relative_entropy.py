from dataclasses import replace

import pytest

from sb3_dreamer.agent import UpdateSpec
from sb3_dreamer.world.specs import ActionSpec
from tests.support import random_batch, runtime, tiny_agent


@pytest.mark.parametrize(("spread", "share"), [(0, 0), (0.25, 0.25), (1, 1), (50, 1 / 50)])
def test_the_bonus_follows_a_typical_reward_or_a_smaller_range_of_returns(spread, share):
    """A reward's size is 1 here. Advantages are divided by the range of the returns, where that is larger."""
    agent = tiny_agent(ActionSpec(0, ((4, 1),)), horizon=1)
    agent.world.continue_head.output.bias.data.fill_(50)
    agent.critic.return_scale.percentiles[1] = spread
    agent.actor.temperature.excess.zero_()
    batch, outcomes = random_batch(agent), []
    for scale in (0, 0.5):
        options = replace(agent.settings.actor_critic_kwargs, relative_entropy_scale=scale)
        agent.settings = replace(agent.settings, actor_critic_kwargs=options)
        outcomes.append(agent.losses(batch, UpdateSpec(), runtime()))
    bonus = outcomes[0].mean_losses["actor"] - outcomes[1].mean_losses["actor"]
    assert bonus.item() == pytest.approx(0.5 * share * outcomes[0].metrics["actor_entropy"].item(), rel=0.03)
