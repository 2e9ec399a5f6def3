"""Images in which an object of a few pixels decides the reward. Positions are (row, column), from 0 to 1."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_dreamer.benchmarks.wide.base import Drawn

_MOVES = np.array([(0, 0), (-1, 0), (0, 1), (1, 0), (0, -1)])


class Scene(Drawn):
    """Bright boxes before a dark, tiled background."""

    def draw_scene(self, rng: np.random.Generator, side: int) -> None:
        self.observation_space = spaces.Box(0, 255, (side, side, 3), np.uint8)
        self.background = rng.integers(0, 90, (8, 8, 3), np.uint8).repeat(side // 8, 0).repeat(side // 8, 1)
        self.colours = rng.permutation(np.eye(3) * 165) + rng.integers(0, 90, (3, 3))

    def paint(self, *boxes: tuple[int, Any, Any]) -> np.ndarray:
        """Each box is a colour's number, a centre, and a height and width in pixels. Later ones lie on top."""
        image = self.background.copy()
        for colour, centre, size in boxes:
            corner = np.rint(np.multiply(centre, len(image) - 4) + 2 - np.divide(size, 2)).astype(int)
            (top, left), (bottom, right) = np.maximum(corner, 0), corner + size
            image[top:bottom, left:right] = self.colours[colour]
        return image


class Catch(Scene):
    """A paddle meets a falling ball of 2 by 2 pixels, for 1 or -1. The reference goes to where it will land.

    With `sideways`, the ball bounces off the walls, and its direction takes two frames to see.
    """

    length = 10

    def draw(self, rng: np.random.Generator, side: int = 64, continuous: bool = False, sideways: bool = False) -> None:
        self.draw_scene(rng, side)
        self.continuous, self.speed, self.drift = continuous, rng.uniform(0.1, 0.14), sideways * rng.uniform(0.1, 0.14)
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(3)

    def begin(self, episode: int) -> None:
        self.paddle, self.start, self.velocity = (
            0.5,
            self.np_random.random(),
            self.drift * self.np_random.uniform(-1, 1),
        )

    def ball(self, t: int) -> float:
        return abs((self.start + self.velocity * t + 1) % 2 - 1)

    def advance(self, action: Any) -> tuple[Any, Any]:
        self.paddle = np.clip(self.paddle + self.speed * (action if self.continuous else action - 1), 0, 1)
        landed = self.t == self.length
        return landed * (1 if abs(self.ball(self.t) - self.paddle) < 0.1 else -1), landed

    def observe(self) -> Any:
        paddle = 0, (1, self.paddle), (3, len(self.background) // 5)
        return self.paint(paddle, (1, (self.t / self.length, self.ball(self.t)), (2, 2)))

    def reference_action(self) -> Any:
        move = np.clip((self.ball(self.length if self.t else 0) - self.paddle) / self.speed, -1, 1)
        return [move] if self.continuous else round(move) + 1


class Reach(Scene):
    """Pays 1 for each step near a target of 3 by 3 pixels. The reference goes straight there.

    With `distractor`, a large box that means nothing wanders behind both.
    """

    length = 25

    def draw(self, rng: np.random.Generator, side: int = 64, continuous: bool = True, distractor: bool = False) -> None:
        self.draw_scene(rng, side)
        self.continuous, self.distractor, self.speed = continuous, distractor, rng.uniform(0.12, 0.16)
        self.action_space = spaces.Box(-1, 1, (2,)) if continuous else spaces.Discrete(5)

    def begin(self, episode: int) -> None:
        self.hand, self.target, self.box = self.np_random.random((3, 2))

    def advance(self, action: Any) -> tuple[Any, Any]:
        self.hand = np.clip(self.hand + self.speed * (action if self.continuous else _MOVES[action]), 0, 1)
        self.box = np.clip(self.box + self.np_random.normal(0, 0.08, 2), 0, 1)
        return np.abs(self.target - self.hand).max() < 0.13, False

    def observe(self) -> Any:
        boxes = [(0, self.hand, (7, 7)), (1, self.target, (3, 3))]
        return self.paint((2, self.box, (16, 16)), *boxes) if self.distractor else self.paint(*boxes)

    def reference_action(self) -> Any:
        if self.continuous:
            return np.clip((self.target - self.hand) / self.speed, -1, 1)
        gaps = np.abs(self.target - self.hand - self.speed * _MOVES)
        return np.maximum(gaps - 0.12, 0).sum(1).argmin()
