"""An explorer of your own: curiosity by prediction error (Pathak et al. 2017).

It is easily held by noise, which no amount of data makes predictable. docs/exploration.md describes the built-in ones.
"""

import torch
from torch import Tensor, nn

from sb3_dreamer import Dreamer, Explorer, HeatMapCallback, Imagined, Observed, Runtime, Sizes


class PredictionError(Explorer):
    """Imagination has no true outcome to compare with, so a second network learns how wrong the first one will be."""

    def __init__(self, sizes: Sizes, units: int = 128) -> None:
        super().__init__(sizes)
        inputs = sizes.feature + sizes.action.size
        self.predictor = nn.Sequential(nn.Linear(inputs, units), nn.SiLU(), nn.Linear(units, sizes.embed))
        self.error = nn.Sequential(nn.Linear(inputs, units), nn.SiLU(), nn.Linear(units, 1))

    def losses(self, world: nn.Module, actor: nn.Module, observed: Observed, runtime: Runtime) -> dict[str, Tensor]:
        # Row t of a batch holds the action that led to state t.
        step = torch.cat([observed.feature[:-1], observed.batch.previous_action[1:]], -1)
        same_episode = ~observed.batch.is_first[1:]
        error = (self.predictor(step) - observed.embed[1:]).square().sum(-1)
        miss = (self.error(step)[..., 0] - error.detach()).square()
        return {"prediction": (error * same_episode).mean(), "prediction_error": (miss * same_episode).mean()}

    def reward(self, imagined: Imagined, runtime: Runtime) -> Tensor:
        return self.error(torch.cat([imagined.feature[:-1], imagined.action], -1))[..., 0]


def main(steps: int = 5000, folder: str = "runs/own_explorer") -> None:
    maps = HeatMapCallback(every=steps, folder=folder)
    Dreamer("MlpPolicy", "MiniGrid-FourRooms-v0", exploration=PredictionError, seed=0).learn(steps, maps)
    print(f"It visited {len(maps.visits)} cells. The heat maps are in {folder}.")


if __name__ == "__main__":
    main()
