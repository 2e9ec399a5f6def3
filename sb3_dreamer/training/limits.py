"""Between two updates: checks each actor against `cost_limit` in imagined episodes, and moves its multiplier."""

import numpy as np
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecNormalize

from sb3_dreamer.agent import Agent, UpdateSpec
from sb3_dreamer.behavior.limits import episode_costs
from sb3_dreamer.learner.learner import Learner
from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.runtime import Runtime, default_modes
from sb3_dreamer.nn.threads import threads_for
from sb3_dreamer.replay import SequenceReplayBuffer, Steps
from sb3_dreamer.training.vec_normalize import normalize
from sb3_dreamer.utils.user_warnings import warn

_EPISODES = 64
# Checks are spaced so that they add about this many imagined steps to each update, however long an episode is.
_STEPS_PER_UPDATE, _MIN_INTERVAL = 12, 4
# A predicted cost is never exactly 0, so a limit of 0 stands for this share of one usual cost.
_ZERO_LIMIT = 0.02
# The noise of sampled actions has a cost of its own. If that had to fit within the limit too, the deterministic policy
# would leave part of the limit unused. So the task's actor may cost this many times the limit while it samples.
_SAMPLING_ALLOWANCE = 1.25


def _limit_and_unit(agent: Agent) -> tuple[float, float]:
    assert agent.world.cost_head is not None
    unit = max(float(agent.world.cost_head.output.unit), 1e-20)
    return agent.settings.cost_limit or _ZERO_LIMIT * unit, unit


@default_modes()
def compare_episodes(agent: Agent, exploring: bool, buffer: SequenceReplayBuffer, steps: Steps) -> None:
    """Shows the collecting actor's critic the cost of each episode that the newest stored `steps` have ended."""
    critic = agent.explorer_cost_critic if exploring and not agent.exploration.shares_actor else agent.cost_critic
    if critic is not None:
        rows = np.array(buffer.newest_rows)[slice(None) if steps.envs is None else steps.envs]
        for cost in buffer.read("episode_cost", rows[steps.done]).tolist():
            critic.compare(cost, *_limit_and_unit(agent))


@default_modes()
@torch.no_grad()
def enforce_limit(
    learner: Learner,
    spec: UpdateSpec,
    buffer: SequenceReplayBuffer,
    normalizer: VecNormalize | None,
    update: int,
    logger: Logger,
) -> int:
    """After the model's update with this number. Returns the updates until the next check.

    Deterministic and sampled actions each have a bound, and the multiplier follows the one that is nearer to its own.
    """
    agent, world = learner.agent, learner.agent.imagining_world(spec)
    generator, draws = np.random.default_rng([update, ranks.rank()]), Runtime(learner.device)
    draws.generator.manual_seed(int(generator.integers(2**62)))
    windows, longest, terminates = buffer.episode_outline(_EPISODES, generator)
    steps = round(float(ranks.mean(torch.tensor(float(longest), device=learner.device))))
    interval = max(steps // _STEPS_PER_UPDATE, _MIN_INTERVAL)
    limit = _limit_and_unit(agent)[0]
    tasks = spec.override and spec.override.tasks
    task = None if tasks is None else tasks[generator.integers(len(tasks), size=_EPISODES).tolist()]
    with threads_for(agent.is_small):
        batch = learner.batch(normalize(windows, normalizer))
        start = world.observe(batch, draws, training=False).feature[0]
        for prefix, (actor, critic) in agent.limited_actors(spec).items():
            imagined = episode_costs(world, actor, start, task, steps, terminates, draws)
            costs = ranks.mean(critic.correction * imagined)
            if not costs.isfinite().all():
                continue
            critic.expected.copy_(imagined[1])
            sits_out = actor is agent.actor and spec.explore and agent.exploration.has_own_actor and not spec.offline
            every = learner.settings.schedule_kwargs.task_every if sits_out else 1
            deterministic, stochastic = costs.tolist()
            allowance = _SAMPLING_ALLOWANCE if actor is agent.actor else 1
            critic.update_multiplier(max(deterministic, stochastic / allowance) / limit, interval / every)
            logger.record_mean(f"train/{prefix}ep_cost_deterministic", deterministic)
            logger.record_mean(f"train/{prefix}ep_cost_stochastic", stochastic)
            logger.record_mean(f"train/{prefix}cost_multiplier", float(critic.log_multiplier.exp()))
            logger.record_mean(f"train/{prefix}cost_correction", critic.correction)
            if critic.is_saturated:
                warn(
                    f"No policy that keeps cost_limit={learner.settings.cost_limit:g} has been found so far, and the "
                    f"actor now all but ignores the reward. If train/{prefix}ep_cost_stochastic stays above the "
                    "limit, raise the limit."
                )
    return interval
