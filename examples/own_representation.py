"""A representation of your own, with no decoder: each state must pick its own observation out of the batch.

This is the contrastive loss of Dreamer's first paper (Hafner et al. 2020).
"""

import torch
import torch.nn.functional as F
from stable_baselines3.common.evaluation import evaluate_policy
from torch import Tensor, nn

from sb3_dreamer import Dreamer, Observed, Representation, Runtime, Settings, Sizes


class Contrastive(Representation):
    def __init__(self, sizes: Sizes, settings: Settings, width: int = 32, temperature: float = 0.1) -> None:
        super().__init__(sizes, settings)
        self.of_state, self.of_embedding = nn.Linear(sizes.feature, width), nn.Linear(sizes.embed, width)
        self.temperature = temperature

    def losses(self, observed: Observed, runtime: Runtime) -> dict[str, Tensor]:
        states = F.normalize(self.of_state(observed.feature.flatten(0, 1)), dim=-1)
        embeddings = F.normalize(self.of_embedding(observed.embed.flatten(0, 1)), dim=-1)
        own = torch.arange(len(states), device=states.device)
        errors = F.cross_entropy(states @ embeddings.T / self.temperature, own, reduction="none")
        # One entry for each replayed step, as (T, B). The learner takes the mean.
        return {"contrastive": errors.view_as(observed.batch.reward)}


def main(steps: int = 5000) -> None:
    options = {"representation": Contrastive, "representation_kwargs": {"temperature": 0.2}}
    model = Dreamer("MlpPolicy", "CartPole-v1", seed=0, **options).learn(steps)
    print(f"Mean return: {evaluate_policy(model, model.get_env())[0]:.0f}")


if __name__ == "__main__":
    main()
