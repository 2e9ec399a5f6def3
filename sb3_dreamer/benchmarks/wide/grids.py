"""Sparse rewards in four rooms."""

from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import ndimage

from sb3_dreamer.benchmarks.wide.base import Drawn

_MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])


class Rooms(Drawn):
    """Four rooms of 3 by 3 cells. The goal pays 1, in the room opposite the start. The reference takes a shortest path.

    With `key`, the goal counts only after a visit to the key in a third room. With `decoy`, a nearer exit pays 0.1.
    Discrete actions step to a neighbouring cell, and see a map with a layer each for walls, goal, key and agent.
    Continuous actions move by up to a cell along each axis, and see coordinates.
    """

    def draw(self, rng: np.random.Generator, continuous: bool = False, key: bool = False, decoy: bool = False) -> None:
        self.continuous, self.needs_key, self.has_decoy, self.length = continuous, key, decoy, 100 if key else 50
        self.action_space = spaces.Box(-1, 1, (2,)) if continuous else spaces.Discrete(4)
        self.observation_space = spaces.Box(0, 8, (2,)) if continuous else spaces.Box(0, 1, (9, 9, 4), bool)
        self.free = np.zeros((9, 9), bool)
        corners = np.roll([(1, 1), (1, 5), (5, 5), (5, 1)], rng.integers(4), 0)
        rooms = [corner + np.argwhere(np.ones((3, 3))) for corner in corners]
        self.free[*np.concatenate(rooms).T] = True
        for side in (1, 5):
            self.free[4, side + rng.integers(3)] = self.free[side + rng.integers(3), 4] = True
        self.starts, self.key, self.goal = rooms[0], tuple(rng.choice(rooms[1])), tuple(rng.choice(rooms[2]))
        self.decoy = tuple(rng.choice(rooms[3]))

    def begin(self, episode: int) -> None:
        self.position, self.locked = self.starts[episode % 9].astype(float), self.needs_key

    @property
    def cell(self) -> tuple[int, int]:
        return round(self.position[0]), round(self.position[1])

    def advance(self, action: Any) -> tuple[Any, Any]:
        for move in np.diag(action if self.continuous else _MOVES[action]):
            before, self.position = self.position, self.position + move
            # Rounding half to even could carry a move of 1 across a wall.
            if not self.free[self.cell] or np.abs(self.position.round() - before.round()).max() > 1:
                self.position = before
        self.locked = self.locked and self.cell != self.key
        reward = 0.1 if self.has_decoy and self.cell == self.decoy else self.cell == self.goal and not self.locked
        return reward, reward > 0

    def observe(self) -> Any:
        if self.continuous:
            return self.position.astype(np.float32)
        layers = np.zeros((9, 9, 4), bool)
        layers[..., 0], layers[*self.goal, 1], layers[*self.key, 2], layers[*self.cell, 3] = (
            ~self.free,
            1,
            self.locked,
            1,
        )
        layers[*self.decoy, 1] = self.has_decoy
        return layers

    @cached_property
    def nearness(self) -> list[np.ndarray]:
        """To the goal and to the key: for each cell, a number that is 1 higher for each step less."""
        passable, maps = self.free.copy(), []
        passable[self.decoy] = not self.has_decoy
        for target in (self.goal, self.key):
            reached = np.zeros_like(passable)
            reached[target] = True
            maps.append(reached + sum(ndimage.binary_dilation(reached, None, n, passable) * 1 for n in range(1, 40)))
        return maps

    def reference_action(self) -> Any:
        neighbours = self.cell + _MOVES
        best = self.nearness[self.locked][*neighbours.T].argmax()
        return np.clip(neighbours[best] - self.position, -1, 1) if self.continuous else best
