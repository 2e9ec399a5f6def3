"""A replay sampler of your own: recent experience more often, which helps when the world changes during training.

In a YAML file, name the class as `sampler_class: own_sampler.Recent`, with this folder on PYTHONPATH.
"""

import numpy as np

from sb3_dreamer import Dreamer, Sampler, SequenceReplayBuffer


class Recent(Sampler):
    """A row's chance halves with every `half_life` newer rows. The share `uniform` of draws ignores age."""

    def __init__(self, half_life: float = 1000, uniform: float = 0.2) -> None:
        self.half_life, self.uniform = half_life, uniform

    def draw(self, buffer: SequenceReplayBuffer, count: int) -> np.ndarray:
        # The buffer's generator is seeded and saved with the model, so runs repeat and resume.
        rows, generator = buffer.rows, buffer.generator
        age = generator.exponential(self.half_life / np.log(2), count).astype(int)
        recent = rows[-1] - age % len(rows)
        # A rule can also look into the rows, as with buffer.read("reward", recent).
        return np.where(generator.random(count) < self.uniform, super().draw(buffer, count), recent)


def main(steps: int = 5000, half_life: float = 500) -> None:
    options = {"sampler_class": Recent, "sampler_kwargs": {"half_life": half_life}}
    buffer = Dreamer("MlpPolicy", "Pendulum-v1", replay_buffer_kwargs=options, seed=0).learn(steps).replay_buffer
    ages = buffer.rows[-1] - buffer.sample(1000).rows[-1]
    print(f"Of {len(buffer.rows)} rows, half of all windows end in the newest {np.median(ages) + 1:.0f}.")


if __name__ == "__main__":
    main()
