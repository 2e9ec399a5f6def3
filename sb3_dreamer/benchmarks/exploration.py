"""The exploration suite's own environments, whose rewards random actions do not find. Importing this registers them."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_dreamer.benchmarks.wide.base import Drawn, one_hot
from sb3_dreamer.benchmarks.wide.grids import Rooms
from sb3_dreamer.benchmarks.wide.pixels import Scene

_SIDE, _START, _TV, _NOISE_BITS = 11, (1, 1), (0, 1), 8


class Maze(Rooms, Scene):
    """Corridors with dead ends. The goal pays 1, `distance` cells from the start. The reference goes straight there.

    It observes its cell one-hot, with `continuous` actions its coordinates, or with `pixels` an image. With `tv`, a
    cell beside the start shows noise.
    """

    length, needs_key, has_decoy = 50, False, False

    def draw(  # type: ignore[override]
        self,
        rng: np.random.Generator,
        distance: int = 20,
        continuous: bool = False,
        pixels: bool = False,
        tv: bool = False,
    ) -> None:
        self.continuous, self.pixels = continuous, pixels
        distances: dict[tuple[int, int], int] = {}
        while distance not in distances.values():
            distances = _carve(rng)
        self.goal = self.key = self.decoy = next(cell for cell, steps in distances.items() if steps == distance)
        self.cells, self.starts = [*distances, _TV], np.array([_START] * 9)
        self.free = np.zeros((_SIDE, _SIDE), bool)
        self.free[*np.transpose(list(distances))], self.free[_TV] = True, tv
        self.action_space = spaces.Box(-1, 1, (2,)) if continuous else spaces.Discrete(4)
        self.observation_space = spaces.Box(-1, _SIDE, ((2 if continuous else len(self.cells)) + tv * _NOISE_BITS,))
        if pixels:
            self.draw_scene(rng, 32)
            self.background = self.paint(*((0, wall / (_SIDE - 1), (3, 3)) for wall in np.argwhere(~self.free)))

    def observe(self) -> Any:
        noise = self.np_random.integers(0, 2, _NOISE_BITS if self.free[_TV] else 0) * (self.cell == _TV)
        if self.pixels:
            lights = ((2, (1, bit / (_NOISE_BITS - 1)), (4, 4)) for bit in np.flatnonzero(noise))
            return self.paint(*lights, (1, self.position / (_SIDE - 1), (3, 3)))
        place = self.position if self.continuous else one_hot(self.cells.index(self.cell), len(self.cells))
        return np.concatenate([place, noise], dtype=np.float32)


def _carve(rng: np.random.Generator) -> dict[tuple[int, int], int]:
    """The cells of a maze without loops, by a random depth-first search, and each one's distance from the start."""
    distances, path = {_START: 0}, [_START]
    while path:
        row, column = here = path[-1]
        around = (row - 2, column), (row + 2, column), (row, column - 2), (row, column + 2)
        if options := [cell for cell in around if min(cell) > 0 and max(cell) < _SIDE and cell not in distances]:
            there = options[rng.integers(len(options))]
            between = (row + there[0]) // 2, (column + there[1]) // 2
            distances |= {between: distances[here] + 1, there: distances[here] + 2}
            path.append(there)
        else:
            path.pop()
    return distances


class DeepSea(Drawn):
    """Osband et al. 2020: each step goes down a row, and left or right. Going right costs a little, and every step
    must go right for the reward of 1. Which action does so is drawn for each cell.
    """

    def draw(self, rng: np.random.Generator, size: int = 12) -> None:
        self.size, self.length, self.right = size, size + 1, rng.integers(0, 2, (size, size))
        self.action_space, self.observation_space = spaces.Discrete(2), spaces.Box(0, 1, (size * size,))

    def begin(self, episode: int) -> None:
        self.column = 0

    def advance(self, action: Any) -> tuple[Any, Any]:
        goes_right = action == self.right[self.t - 1, self.column]
        self.column = self.column + 1 if goes_right else max(self.column - 1, 0)
        return (self.column == self.size) - goes_right * 0.01 / self.size, self.t == self.size

    def observe(self) -> Any:
        return (np.arange(self.size**2) == self.t * self.size + self.column).astype(np.float32)

    def reference_action(self) -> Any:
        return self.right[self.t, self.column]


def _register(name: str, entry: str, **options: Any) -> None:
    gym.register(f"sb3_dreamer/{name}-v0", f"{__name__}:{entry}", kwargs={"instance": 0, **options})


_register("DeepSea", "DeepSea")
_register("Maze", "Maze")
_register("MazeTV", "Maze", tv=True)
_register("MazeContinuous", "Maze", distance=30, continuous=True)
_register("MazeContinuousTV", "Maze", distance=30, continuous=True, tv=True)
_register("MazePixels", "Maze", pixels=True)
_register("MazePixelsTV", "Maze", pixels=True, tv=True)
