"""How far ahead the world model is right, and whether the spread of its futures can be believed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.policies import DreamerPolicy
from sb3_dreamer.queries import sequences
from sb3_dreamer.queries.ends import stop_at_ends
from sb3_dreamer.spaces.episode import Episode
from sb3_dreamer.spaces.observations import ObservationCodec
from sb3_dreamer.world.dreaming import dream
from sb3_dreamer.world.inputs import Inputs
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.specs import Batch

# One more draw falls between the least and the greatest of 19 with a chance of 18/20, whatever their distribution.
FUTURES = 19
_HORIZONS = (1, 2, 5, 10, 20, 50, 100)
# Each future holds its own actions and observations, so there are fewer starts if those are images or very wide.
_STARTS, _FEW_STARTS, _WIDE = 128, 8, 1000


class Accuracy(NamedTuple):
    """Of one key's predictions, so many steps after the last watched one."""

    error: float
    """The root mean squared error of the futures' mean. For symbols, the share that their commonest gets wrong."""
    baseline: float
    """The same error if the last watched value is taken to stay."""
    coverage: float
    """The share of true entries inside the futures' 90% interval. For symbols, the share that some future has."""


class OpenLoop(NamedTuple):
    by_name: dict[str, dict[int, Accuracy]]
    """By horizon: for "reward", and for "obs_KEY" of each key that can be decoded."""
    by_entry: dict[str, dict[int, np.ndarray]]
    """By horizon, for each of those keys that is no image: the same figures for each entry, as (3, entries)."""


def accuracy(
    futures: Tensor, truth: Tensor, last_watched: Tensor, symbols: bool = False
) -> tuple[Accuracy, np.ndarray]:
    """From (`FUTURES`, N, ...) predictions of (N, ...) values: that of all entries, and (3, entries) for each."""
    if symbols:
        terms = futures.mode(0).values != truth, last_watched != truth, (futures == truth).any(0)
    else:
        # Whole numbers are rounded, as `imagine` gives them.
        futures, truth = futures.double() if truth.is_floating_point() else futures.double().round(), truth.double()
        covered = (futures.amin(0) <= truth) & (truth <= futures.amax(0))
        terms = (futures.mean(0) - truth).square(), (last_watched - truth).square(), covered
    means = np.stack([x.reshape(len(x), -1).double().mean(0).cpu().numpy() for x in terms])
    powers = np.array([1, 1, 1] if symbols else [0.5, 0.5, 1])
    return Accuracy(*(means.mean(1) ** powers).tolist()), means ** powers[:, None]


@torch.no_grad()
def open_loop_accuracy(
    world: WorldModel, codec: ObservationCodec, batch: Batch, feature: Tensor, watched: int, ahead: int, draws: Runtime
) -> OpenLoop:
    """The accuracy at horizons up to `ahead`.

    Each prediction starts from one of the batch's (T, B, F) posterior states, watches `watched` more steps, and then
    follows the actions alone. It is judged until its episode ends.
    """
    specs = world.inputs.given
    is_wide = world.sizes.action.size + sum(spec.size for spec in specs.values()) > _WIDE
    count = _FEW_STARTS if is_wide or any(spec.kind == "image" for spec in specs.values()) else _STARTS
    step, window, reach = _starts(batch.is_first, watched, ahead, count, draws)
    found = OpenLoop({}, {})
    if not len(step):
        return found
    longest = int(reach.max())
    rows = (step + torch.arange(1 - watched, longest + 1, device=step.device)[:, None]).clamp(max=len(feature) - 1)
    rows, windows = rows.repeat(1, FUTURES), window.repeat(FUTURES)
    prefix = tree_map(lambda x: x[rows[:watched], windows], (batch.observation, *batch[1:6]))
    start = torch.cat([batch.start[None], feature])[rows[0], windows]
    actions = batch.previous_action[rows[watched:], windows]
    imagined = dream(world, Batch(*prefix, start), actions, draws)[watched:]  # type: ignore[call-arg]
    imagined, after_end = (x.unflatten(1, (FUTURES, -1)) for x in stop_at_ends(world, imagined, draws))

    truths = {f"obs_{key}": _as_drawn(world.inputs, key, x) for key, x in batch.observation.items()}
    truths["reward"] = world.clipped(batch.reward)
    symbols = {f"obs_{key}" for key, spec in specs.items() if spec.kind == "symbols"}
    for horizon in (*(h for h in _HORIZONS if h < longest), longest):
        judged = reach >= horizon
        states, t, b = imagined[horizon - 1, :, judged].flatten(0, 1), step[judged], window[judged]
        predicted = {f"obs_{key}": x for key, x in codec.clamp(world.decode(states, exact=True)).items()}
        predicted["reward"] = world.predict(states)[0].masked_fill(after_end[horizon - 1, :, judged].flatten(), 0)
        for name, futures in predicted.items():
            found.by_name.setdefault(name, {})[horizon], entries = accuracy(
                futures.unflatten(0, (FUTURES, -1)), truths[name][t + horizon, b], truths[name][t, b], name in symbols
            )
            if name.startswith("obs_") and specs[key := name.removeprefix("obs_")].kind != "image":
                found.by_entry.setdefault(key, {})[horizon] = entries
    return found


def _as_drawn(inputs: Inputs, key: str, x: Tensor) -> Tensor:
    """A (T, B, ...) image without the detail that shrinking loses, which the baseline would have and no prediction."""
    given = inputs.given[key]
    if given.kind != "image" or given.resolution == inputs.specs[key].resolution:
        return x
    blurred = inputs.restore(key, inputs.encode(key, x.flatten(0, 1)), exact=True).reshape(x.shape)
    return blurred if x.is_floating_point() else blurred.round().to(x.dtype)


def figures_by_name(found: dict[str, dict[int, Accuracy]]) -> dict[str, float]:
    """What `open_loop_accuracy` found, under the names of the logs, such as "reward/error_10"."""
    return {
        f"{name}/{kind}_{horizon}": value
        for name, by_horizon in found.items()
        for horizon, figures in by_horizon.items()
        for kind, value in figures._asdict().items()
    }


def _starts(is_first: Tensor, watched: int, ahead: int, count: int, draws: Runtime) -> tuple[Tensor, Tensor, Tensor]:
    """The step and window of up to `count` last watched rows, and how far each can be judged. The farthest go first."""
    reach = torch.zeros_like(is_first, dtype=torch.long)
    for t in reversed(range(watched - 1, len(is_first) - 1)):
        reach[t] = (reach[t + 1] + 1).clamp(max=ahead) * ~is_first[t + 1]
    # An episode's first row has no reward that could be taken to stay.
    step, window = (reach * ~is_first).nonzero().T
    chosen = (reach[step, window] + draws.uniform(len(step))).argsort(descending=True)[:count]
    return step[chosen], window[chosen], reach[step[chosen], window[chosen]]


def shortened(episode: Episode, steps: int) -> Episode:
    observation = {key: x[: steps + 1].copy() for key, x in episode.observation.items()}
    terminated = episode.terminated and len(episode.reward) <= steps
    return Episode(observation, episode.action[:steps], episode.reward[:steps], terminated)


def end_to_end(policy: DreamerPolicy, episodes: Sequence[Episode]) -> Batch:
    """The episodes as one window."""
    batches = []
    for episode in episodes:
        arrays = tree_map(
            lambda x: torch.from_numpy(x)[:, None].to(policy.device), (episode.observation, episode.action)
        )
        given = sequences.Sequences(*arrays, batched=False)  # type: ignore[misc]
        terminated = [False] * (len(episode.reward) - 1) + [episode.terminated]
        batches.append(sequences.as_batch(policy, given, episode.reward, terminated))
    return Batch(*tree_map(lambda *parts: torch.cat(parts), *(batch[:6] for batch in batches)), batches[0].start)  # type: ignore[call-arg]
