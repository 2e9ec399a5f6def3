"""Open-loop predictions of sequences whose truth is known."""

import numpy as np
import torch
from torch import Tensor

from sb3_dreamer.policies import DreamerPolicy
from sb3_dreamer.queries.ends import stop_at_ends
from sb3_dreamer.queries.entries import Names, action_keys
from sb3_dreamer.queries.pictures import Picture, film, in_colour, plots
from sb3_dreamer.spaces.observations import ObservationCodec
from sb3_dreamer.world.dreaming import dream
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.specs import Batch, Observed


def within_one_episode(batch: Batch, count: int) -> Batch:
    """The `count` sequences that go on longest before an episode starts, cut to where they all still do."""
    lengths = (batch.is_first[1:].cumsum(0) == 0).sum(0) + 1
    longest = lengths.argsort(descending=True, stable=True)[:count]
    return batch.select(slice(int(lengths[longest].min())), longest)


@torch.no_grad()
def pictures(
    world: WorldModel, codec: ObservationCodec, batch: Batch, watched: int, names: Names
) -> dict[str, Picture]:
    """A picture of the reward, and of each key that can be decoded and drawn. No sequence may cross a reset."""
    watched = max(1, min(watched, len(batch.reward) - 1))
    feature = dream(world, batch.select(slice(watched)), batch.previous_action[watched:], None)
    feature[watched:], after_end = stop_at_ends(world, feature[watched:], None)

    def array(x: Tensor) -> np.ndarray:
        return x.unflatten(0, feature.shape[:2]).cpu().numpy()

    reward = array(world.predict(feature.flatten(0, 1))[0])
    reward[watched:][after_end.cpu().numpy()] = 0
    found = {"reward": plots(world.clipped(batch.reward)[:, 0].cpu().numpy(), reward[:, 0], watched, ["reward"])}
    for key, decoded in codec.clamp(world.decode(feature.flatten(0, 1), exact=True)).items():
        spec, truth, prediction = world.inputs.given[key], batch.observation[key].cpu().numpy(), array(decoded)
        if spec.kind == "vector":
            found[f"dream_{key}"] = plots(truth[:, 0], prediction[:, 0], watched, names[key])
        elif spec.kind == "image":
            rows = [in_colour(x, spec, spec.bounds or (truth.min(), truth.max())) for x in (truth, prediction)]
            found[f"dream_{key}"] = film([*rows, (rows[1] - rows[0] + 1) / 2], watched)
    return found


def actions_taken(policy: DreamerPolicy, batch: Batch, names: Names) -> Picture:
    """The actions of the first window's first episode, in the environment's units."""
    encoded = within_one_episode(batch, 1).previous_action[1:, 0].cpu().numpy()
    leaves = [x.reshape(len(x), -1) for x in policy.action_codec.decode_leaves(encoded).values()]
    return plots(np.concatenate(leaves, 1), None, 0, [name for key in action_keys(policy) for name in names[key]])


@torch.no_grad()
def own_pictures(world: WorldModel, observed: Observed) -> dict[str, Picture]:
    """The representation's own views of each image, under its truth. All steps are watched."""
    found = {}
    for key, (images, masks) in world.representation.views(observed).items():
        spec, truth = world.inputs.given[key], observed.batch.observation[key].cpu().numpy()
        restored = (world.inputs.restore(key, x.flatten(0, 1)).unflatten(0, x.shape[:2]).cpu().numpy() for x in images)
        rows = [in_colour(x, spec, spec.bounds or (truth.min(), truth.max())) for x in (truth, *restored)]
        for mask in masks:
            enlarged = torch.nn.functional.interpolate(mask, spec.resolution)
            rows.append(enlarged[..., None].expand(-1, -1, -1, -1, 3).cpu().numpy())
        found[f"parts_{key}"] = film(rows, len(truth))
    return found
