"""Questions that a user puts to the world model, with observations and actions in the environment's own form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils._pytree import tree_map_only

from sb3_dreamer.behavior.actor import Actor, action_noise, with_task
from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.nn.runtime import Runtime, default_modes
from sb3_dreamer.nn.threads import threads_for
from sb3_dreamer.policies import DreamerPolicy, State
from sb3_dreamer.queries import sequences
from sb3_dreamer.queries.ends import find_ends
from sb3_dreamer.spaces.observations import ObservationCodec
from sb3_dreamer.spaces.structure import children
from sb3_dreamer.world.dreaming import dream, roll_forward, watch
from sb3_dreamer.world.inputs import flat_width
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.rollout import Driver, open_loop
from sb3_dreamer.world.rssm import Carry

# The most states that the heads read at once. On a CPU, their layers' outputs then stay in the cache.
_ROWS_AT_ONCE = 4096
# The most numbers that are decoded at once. A decoder of images needs many times that for its layers.
_DECODED_AT_ONCE = 2**21


class Prediction(NamedTuple):
    """What `Dreamer.imagine` expects of each step, as (steps, ...), or (steps, batch, ...) for a batch.

    With `samples`, each array has one more axis in front, of that length. After a future has ended, it pays 0 and
    keeps its last observation.
    """

    observation: Any
    """An array, or a dict of them with flat keys. It is None with `decode=False`, or if there is no decoder."""
    reward: np.ndarray
    terminated: np.ndarray
    """The probability that the step ends the episode, and 1 after the end."""
    action: Any
    """The given action or the policy's: an array, or a dict of them with flat keys."""
    cost: np.ndarray | None = None
    """With a `cost_limit`, the expected `info["cost"]`."""


class _Start(NamedTuple):
    """Where N futures begin. N is the samples times the batch size."""

    carry: Carry
    plan: Tensor
    """(L, N, A): the actions that are given from there on."""
    batched: bool


@default_modes()
@torch.no_grad()
def imagine(
    policy: DreamerPolicy,
    observations: Any,
    actions: Any,
    deterministic: bool,
    samples: int | None,
    state: State | None,
    steps: int | None,
    task: ArrayLike | None,
    decode: bool,
) -> Prediction:
    """See `Dreamer.imagine`."""
    if (observations is None) == (state is None):
        raise ValueError("imagine starts from either `observations` or the `state` that predict returned. Pass one.")
    if task is not None and steps is None:
        raise ValueError("A task is for the policy, which acts in imagine only if `steps` is given.")
    networks, copies = policy.agent.inference_networks, samples or 1
    world, draws = networks.world, None if deterministic and samples is None else policy.draws
    with threads_for(policy.agent.is_small):
        given = sequences.read_actions(policy, () if actions is None else actions)
        if state is None:
            start = _after_observations(policy, world, observations, *given, copies, steps, draws)
        else:
            start = _at_state(policy, state, *given, copies, steps)
        if steps is not None and steps < len(start.plan):
            raise ValueError(f"steps={steps} is less than the {len(start.plan)} actions that are given to predict.")
        carry, rollouts = start.carry, []
        if len(start.plan):
            rollouts.append(roll_forward(world, carry, open_loop(start.plan), len(start.plan), draws))
            carry = rollouts[0].feature[-1]
        tasks = policy.task_tensor(task, len(carry) // copies)
        if steps is not None and (left := steps - len(start.plan)):
            tasks = tasks if tasks is None or len(tasks) == 1 else tasks.repeat(copies, 1)
            noise = None if deterministic else action_noise(networks.actor.spec, policy.draws, left, len(carry))
            driver = closed_loop(world, networks.actor, tasks, None if noise is None else noise.to(carry.device))
            rollouts.append(roll_forward(world, carry, driver, left, draws))
        # `cat` would copy a single part, at a tenth of the rollout's cost.
        parts = [(each.feature[1:], each.action) for each in rollouts]
        feature, action = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
        prediction = _predict(policy, world, feature, action, draws, decode)

    def shaped(x: np.ndarray) -> np.ndarray:
        x = x.reshape(len(x), copies, -1, *x.shape[2:]).swapaxes(0, 1)
        x = x if start.batched else x[:, :, 0]
        return np.ascontiguousarray(x if samples else x[0])

    return tree_map_only(np.ndarray, shaped, prediction)


def closed_loop(world: WorldModel, actor: Actor, task: Tensor | None, noise: Tensor | None) -> Driver:
    """Takes the actor's actions: samples with (H, N, ...) `action_noise`, or modes without."""
    return Driver(_act, (world, actor, task), (noise,))


def _act(carry: Carry, world: WorldModel, actor: Actor, task: Tensor | None, noise: Tensor | None) -> tuple[Tensor]:
    return (actor.act(with_task(carry, task, actor.task_size), noise, world.legal(carry)),)


def _common_batch_size(starts: int, action: Tensor, plans: int | None, name: str) -> int:
    """One start serves any number of plans."""
    if len(action) and starts not in (1, plans):
        raise ValueError(
            f"The {name} and the actions must have the same batch size, but have {starts} and {plans or 'no batch'}. "
            "Actions have time first, as (steps, batch, ...), and only a single start is shared by a whole batch."
        )
    return plans or starts


def _tiled(x: Tensor, batch_size: int, copies: int) -> Tensor:
    """(T, 1 or B, ...) to (T, copies * B, ...)"""
    return x[:, None].expand(-1, copies, batch_size, *x.shape[2:]).flatten(1, 2)


def _after_observations(
    policy: DreamerPolicy,
    world: WorldModel,
    observations: Any,
    action: Tensor,
    plans: int | None,
    copies: int,
    steps: int | None,
    draws: Runtime | None,
) -> _Start:
    observation, starts = sequences.read_observations(policy, observations)
    watched = len(next(iter(observation.values())))
    sequences.require_actions_between(watched, len(action))
    if steps is None and len(action) < watched:
        raise ValueError(
            f"{watched} observations need at least {watched} actions, so that one is left to predict. Or pass `steps`."
        )
    size = _common_batch_size(starts or 1, action, plans, "observations")
    action = _tiled(action, size, copies)
    past, plan = action[: watched - 1], action[watched - 1 :]
    if draws is None and (starts or 1) == 1 and (past == past[:, :1]).all():
        past = past[:, :1]  # What all plans share is watched once.
    else:
        observation = {key: _tiled(x, size, copies) for key, x in observation.items()}
    carry = watch(world, sequences.as_batch(policy, sequences.Sequences(observation, past, True)), draws)[-1]
    return _Start(carry.expand(size * copies, -1), plan, bool(starts or plans))


def _at_state(
    policy: DreamerPolicy, state: State, action: Tensor, plans: int | None, copies: int, steps: int | None
) -> _Start:
    starts = policy.batch_size_of(state)
    carry, chosen = (torch.tensor(np.asarray(part), dtype=torch.float32, device=policy.device) for part in state)
    if steps is None and not len(action):
        raise ValueError("imagine needs `actions` to predict, or the number of `steps` for the policy to take.")
    size = _common_batch_size(starts, action, plans, "state")
    # What `predict` has chosen obeys the true action masks, which the world model can only guess.
    plan = action if len(action) else chosen[None]
    return _Start(_tiled(carry[None], size, copies)[0], _tiled(plan, size, copies), bool(starts > 1 or plans))


def _predict(
    policy: DreamerPolicy, world: WorldModel, feature: Tensor, action: Tensor, draws: Runtime | None, decode: bool
) -> Prediction:
    """As (H, N, ...), for (H, N, F) imagined states and the actions that led to them."""
    rows, shape, codec = feature.flatten(0, 1), feature.shape[:2], policy.observation_codec
    at_once = _ROWS_AT_ONCE if rows.is_cpu else len(rows)

    def read(head: Callable[..., Tensor], *given: Tensor) -> Tensor:
        pieces = zip(*(x.split(at_once) for x in (rows, *given)), strict=True)
        return torch.cat([head(*piece) for piece in pieces]).view(shape)

    can_terminate = world.centering is None or world.centering.has_terminated
    chance = read(world.terminal_probability) if can_terminate else rows.new_zeros(shape)
    reward = read(world.reward, chance.flatten()) if can_terminate else read(world.reward)
    last, after_end = find_ends(chance, draws)
    cost = None if world.cost_head is None else read(world.cost_head).masked_fill(after_end, 0)
    decoded = _decode(world, codec, rows, at_once) if decode else {}
    ended = after_end.flatten().cpu().numpy()
    final_rows = (last.cpu().numpy() * shape[1] + np.arange(shape[1])).ravel()[ended]
    for key, x in decoded.items():
        x[ended] = x[final_rows]
        decoded[key] = x.reshape(*shape, *x.shape[1:])
    leaves = policy.action_codec.decode_leaves(action.flatten(0, 1).cpu().numpy())
    taken = {key: x.reshape(*shape, *x.shape[1:]) for key, x in leaves.items()}
    return Prediction(
        observation=next(iter(decoded.values()), None) if codec.bare or not decoded else decoded,
        reward=reward.masked_fill(after_end, 0).cpu().numpy(),
        terminated=chance.masked_fill(after_end, 1).cpu().numpy(),
        action=taken["action"] if children(policy.action_space) is None else taken,
        cost=None if cost is None else cost.cpu().numpy(),
    )


def _decode(world: WorldModel, codec: ObservationCodec, rows: Tensor, at_once: int) -> dict[str, np.ndarray]:
    """The observations of (N, F) states, as values of their spaces."""
    at_once = min(at_once, max(1, _DECODED_AT_ONCE // sum(map(flat_width, world.inputs.given.values()))))
    decoded: dict[str, np.ndarray] = {}
    for first in range(0, len(rows), at_once):
        for key, x in codec.decode_predicted(world.decode(rows[first : first + at_once], exact=True)).items():
            if key not in decoded:
                decoded[key] = np.empty((len(rows), *x.shape[1:]), x.dtype)
            decoded[key][first : first + at_once] = x
    return decoded


def with_action(policy: DreamerPolicy, state: State, action: Any) -> State:
    """See `Dreamer.with_action`."""
    count, encoded = policy.batch_size_of(state), policy.action_codec.encode(action)[0]
    if len(encoded) != count:
        raise ValueError(f"The state is of {count} environments, and needs an action for each, but got {len(encoded)}.")
    return state[0], encoded


@default_modes()
def intrinsic_reward(policy: DreamerPolicy, observations: Any, actions: Any) -> np.ndarray:
    """See `Dreamer.intrinsic_reward`."""
    given, agent = sequences.read(policy, observations, actions), policy.agent
    if not len(given.action):
        raise ValueError("intrinsic_reward needs at least one action.")
    # Explorers learn from sampled states, so modes would be strange to them. The same call draws the same again.
    draws = Runtime(policy.device)
    draws.generator.manual_seed(0)
    feature = dream(agent.world, sequences.as_batch(policy, given), given.action[given.observed_steps - 1 :], draws)
    reward = agent.intrinsic_reward(feature, given.action, draws).cpu().numpy()
    return reward if given.batched else reward[:, 0]


@dataclass(frozen=True)
class RewardInSpace:
    """The reward function of `adapt`, which is shown observations within the space, in the units that `predict` takes.

    Two are equal if they have the same function.
    """

    function: Callable[[Imagined], Tensor]
    codec: ObservationCodec

    def __call__(self, imagined: Imagined) -> Tensor:
        return self.function(imagined._replace(decode=lambda feature: self.in_space(imagined.decode(feature))))

    def in_space(self, encoded: dict[str, Tensor]) -> dict[str, Tensor]:
        decoded = self.codec.clamp(encoded)
        for key in decoded.keys() & self.codec.ranges.keys():
            decoded[key] = decoded[key] + torch.tensor(np.array(self.codec.ranges[key][0], float)).to(decoded[key])
        return decoded
