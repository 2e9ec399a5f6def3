import pytest
from gymnasium import spaces

from tests.support import Samples, tiny

GRID = spaces.MultiBinary((4, 4, 2))


@pytest.mark.parametrize(
    ("seen", "arguments", "latent"),
    [
        (spaces.Box(0, 1, (3,)), {}, "normal"),
        (spaces.Discrete(5), {}, "normal"),
        (GRID, {}, "categorical"),
        (spaces.Discrete(5), {"exploration": "disag"}, "categorical"),
        (spaces.Discrete(5), {"model_kwargs": {"classes": 4}}, "categorical"),
        (spaces.Discrete(5), {"model_kwargs": {"evaluate_mean": True}}, "categorical"),
    ],
)
def test_with_discrete_actions_the_latent_follows_the_observations_and_the_arguments(seen, arguments, latent):
    assert tiny(Samples(seen), **arguments).settings.model_kwargs.latent == latent
