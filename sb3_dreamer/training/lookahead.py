"""One-step lookahead in the world model, by which an explorer avoids the places that it has visited in this episode.

The model learns where an action leads long before an actor learns to take it. So this gets back to the frontier along
a path that the actor has not mastered. It compares the model's predictions, which vary less than noisy observations.
"""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch
from torch import Tensor

from sb3_dreamer.exploration.projection import Projection
from sb3_dreamer.learner.graphs import InferenceGraphs
from sb3_dreamer.nn.threads import threads_for
from sb3_dreamer.policies import DreamerPolicy

_PROJECTED_SIZE = 32
# Each step adds two points.
_MOST_POINTS = 512


@cache
def _projection(width: int) -> Projection:
    return Projection(width, _PROJECTED_SIZE, torch.Generator().manual_seed(0))


@dataclass
class Visits:
    points: dict[str, np.ndarray] = field(default_factory=dict)
    """By environment: random projections of its episode's latest observations, as predicted and as reconstructed."""

    def add(self, env: int, points: np.ndarray, is_first: bool) -> None:
        earlier = points[:0] if is_first else self.points.get(str(env), points[:0])
        self.points[str(env)] = np.concatenate([earlier, points])[-_MOST_POINTS:]

    def includes(self, env: int, outcomes: np.ndarray) -> np.ndarray:
        """For the (K, D) predicted outcomes of K actions, whether each is close to a visited point.

        Close means within the outcomes' standard deviation, so the test does not depend on the observation's units.
        """
        distances = torch.cdist(torch.from_numpy(outcomes), torch.from_numpy(self.points[str(env)])).numpy()
        return distances.min(1) ** 2 < outcomes.var(0).sum()


class Lookahead:
    def __init__(self, policy: DreamerPolicy) -> None:
        self.policy = policy
        self._graphs = InferenceGraphs([policy.agent.world])

    def ranked(self, candidates: np.ndarray, feature: np.ndarray, starts: np.ndarray, visits: Visits) -> np.ndarray:
        """(N, K, A) actions, with those that lead somewhere new in front. Adds the (N, F) states to `visits`."""
        ranked = candidates.copy()
        with threads_for(self.policy.agent.is_small):
            for env, points in enumerate(self._projected(feature, candidates)):
                visits.add(env, points[:2], starts[env])
                ranked[env] = candidates[env, np.argsort(visits.includes(env, points[2:]), stable=True)]
        return ranked

    @torch.no_grad()
    def _projected(self, feature: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        policy, device = self.policy, self.policy.device
        arguments = (torch.as_tensor(x, device=device) for x in (feature, candidates))
        decoded = self._graphs.run(policy.settings, device, self._decoded, *arguments).cpu()
        return _projection(decoded.shape[-1])(decoded).numpy()

    def _decoded(self, feature: Tensor, candidates: Tensor) -> Tensor:
        """(N, 2 + K, W): the present observation under the posterior and under the prior, then each action's next one.

        Without a decoder W is 0, and no action counts as leading to a visited point.
        """
        world, (count, actions) = self.policy.agent.world, candidates.shape[:2]
        rssm, deter = world.rssm, feature[:, : world.rssm.deter]
        predicted = torch.cat([deter, rssm.latent.sample(rssm.prior(deter), None)], -1)
        ahead = rssm.imagine(feature.repeat_interleave(actions, 0), candidates.flatten(0, 1), None)
        states = torch.cat([feature[:, None], predicted[:, None], ahead.unflatten(0, (count, actions))], 1)
        parts = [x.flatten(1).float() for x in world.representation.decode(states.flatten(0, 1)).values()]
        return torch.cat([states.flatten(0, 1)[:, :0], *parts], 1).unflatten(0, states.shape[:2])
