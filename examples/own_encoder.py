"""An encoder of your own: any SB3 features extractor. This one reads Pendulum's state by sines of many frequencies.

In a YAML file, name the class as `features_extractor_class: own_encoder.Fourier`, with this folder on PYTHONPATH.
"""

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from sb3_dreamer import Dreamer


class Fourier(BaseFeaturesExtractor):
    """Random Fourier features (Rahimi and Recht 2007), which stay fixed, and a layer on top that is trained."""

    radius: Tensor

    def __init__(self, observation_space: spaces.Box, features_dim: int = 128, waves: int = 64) -> None:
        super().__init__(observation_space, features_dim)
        # As in SB3, vectors arrive in the environment's own units, and images as (N, C, H, W) between 0 and 1.
        self.register_buffer("radius", torch.as_tensor(observation_space.high - observation_space.low) / 2)
        # A frozen part, such as a pretrained network, is saved with the model and never changes.
        self.phases = nn.Linear(observation_space.shape[0], waves).requires_grad_(False)
        nn.init.normal_(self.phases.weight)
        self.top = nn.Sequential(nn.Linear(2 * waves, features_dim), nn.SiLU())

    def forward(self, observations: Tensor) -> Tensor:
        phases = self.phases(observations / self.radius)
        return self.top(torch.cat([phases.sin(), phases.cos()], 1))


def main(steps: int = 5000, path: str = "runs/own_encoder.zip") -> None:
    encoder = {"features_extractor_class": Fourier, "features_extractor_kwargs": {"features_dim": 96}}
    Dreamer("MlpPolicy", "Pendulum-v1", policy_kwargs=encoder, seed=0, verbose=1).learn(steps).save(path)
    # The file holds the class too. A program that has imported the class can do without allow_pickle.
    model = Dreamer.load(path, allow_pickle=True)
    print(f"The loaded model embeds an observation in {model.sizes.embed} numbers.")


if __name__ == "__main__":
    main()
