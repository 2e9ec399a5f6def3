"""The sets of tasks on which the defaults are judged, and what others have scored there."""

import csv
from pathlib import Path
from typing import NamedTuple

from sb3_dreamer.benchmarks import exploration, tasks, wide  # noqa: F401  (registers them)
from sb3_dreamer.config.validation import suggestion


class Trial(NamedTuple):
    task: str
    steps: int
    episodes: int = 10
    """Of an evaluation."""
    pixels: bool = False
    optimum: float | None = None
    """The expected return of the best policy, where it is known."""
    kind: str = ""
    """In the suites wide and exploration, whose trials are scored."""
    reference: float | None = None
    """The return that scores 1, unless the environment has a `reference_action`."""

    @property
    def name(self) -> str:
        return f"{self.task} from pixels" if self.pixels else self.task

    def published(self) -> dict[str, float]:
        """By method, the mean return after as many steps."""
        curves = published_curves(self.task, self.pixels)
        return {method: curve[self.steps] for method, curve in curves.items() if self.steps in curve}


def published_curves(task: str, pixels: bool) -> dict[str, dict[int, float]]:
    """By method and step, the mean return. published.csv names the sources."""
    curves: dict[str, dict[int, float]] = {}
    with Path(__file__).with_name("published.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["trial"] == Trial(task, 0, pixels=pixels).name:
                curves.setdefault(row["method"], {})[int(row["steps"])] = float(row["mean_return"])
    return curves


def _control(names: str, steps: int, pixels: bool = False) -> list[Trial]:
    """A step of dm-control is two of the simulator's."""
    return [Trial(f"dm_control/{name}-v0", steps, 5, pixels) for name in names.split()]


_SMALL = [
    Trial("sb3_dreamer/Gamble-v0", 3000, 2000, optimum=3.0),
    Trial("sb3_dreamer/Ruin-v0", 3000, 200, optimum=0.1),
    Trial("sb3_dreamer/Stock-v0", 10_000, 400, optimum=124.75),
    Trial("sb3_dreamer/Cue8-v0", 5000, 100, optimum=1.0),
    Trial("Pendulum-v1", 3000),
    Trial("CartPole-v1", 6000, optimum=500.0),
    Trial("MiniGrid-DoorKey-5x5-v0", 10_000, 20),
]


def _own(kind: str, **sizes: tuple[int, int]) -> list[Trial]:
    """From each name's steps and episodes."""
    return [Trial(f"sb3_dreamer/{name}-v0", *size, kind == "pixels", kind=kind) for name, size in sizes.items()]


# docs/benchmarks.md gives the source of each reference.
_WIDE = [
    Trial("Pendulum-v1", 3000, 50, kind="bodies", reference=-151.9),
    Trial("CartPole-v1", 4000, 30, kind="bodies", reference=500),
    Trial("InvertedDoublePendulum-v5", 5000, 20, kind="bodies", reference=9100),
    Trial("dm_control/cartpole-swingup-v0", 6000, 5, kind="bodies", reference=867),
    Trial("dm_control/cheetah-run-v0", 8000, 8, kind="bodies", reference=468),
    *_own("storage", Battery=(8000, 40), CalmBattery=(6000, 30), Reactor=(8000, 60)),
    *_own("storage", Shop=(3000, 100), Queues=(3000, 100), Dam=(3000, 60)),
    *_own("chance", Insurance=(2000, 60), Speeding=(3000, 60), Lottery=(2000, 60), Newsvendor=(2000, 60)),
    *_own("chance", Offset=(2000, 40), Outlier=(2000, 40)),
    *_own("memory", Recall=(6000, 100), RecallContinuous=(4000, 100), Regime=(3000, 60), DeadTime=(3000, 60)),
    Trial("sb3_dreamer/CartPolePositions-v0", 4000, 60, kind="memory", reference=200),
    Trial("FrozenLake-v1", 5000, 400, kind="grids", reference=0.74),
    Trial("MiniGrid-DoorKey-5x5-v0", 6000, 50, kind="grids", reference=0.965),
    *_own("grids", RoomsKey=(5000, 90), RoomsDecoy=(4000, 90), RoomsContinuous=(3000, 90)),
    *_own("pixels", Catch=(3000, 400), Bounce=(4000, 400), Reach=(4000, 200), ReachDistracted=(4000, 200)),
]

_EXPLORATION = [
    *_own("discrete", DeepSea=(4000, 100), Maze=(4000, 9), MazeTV=(4000, 9)),
    Trial("MiniGrid-DoorKey-6x6-v0", 8000, 50, kind="discrete", reference=0.965),
    *_own("continuous", MazeContinuous=(4000, 9), MazeContinuousTV=(4000, 9)),
    *_own("pixels", MazePixels=(4000, 9), MazePixelsTV=(4000, 9)),
]

SUITES = {
    "quick": [*_SMALL, *_control("cartpole-swingup cheetah-run", 10_000)],
    "full": [
        *_SMALL,
        Trial("FrozenLake-v1", 20_000, 400),
        Trial("MountainCar-v0", 15_000),
        Trial("MountainCarContinuous-v0", 5000),
        Trial("sb3_dreamer/Cue30-v0", 20_000, 100, optimum=1.0),
        *_control("cartpole-swingup cartpole-swingup_sparse walker-walk cheetah-run reacher-easy", 50_000),
        *_control("finger-spin hopper-stand quadruped-walk", 50_000),
        *_control("cartpole-swingup walker-walk cheetah-run reacher-easy", 50_000, pixels=True),
        Trial("Hopper-v5", 50_000),
        Trial("HalfCheetah-v5", 50_000),
        Trial("LunarLander-v3", 50_000),
    ],
    "wide": _WIDE,
    "exploration": _EXPLORATION,
    # No choice of the defaults may rest on these.
    "held-out": [
        Trial("Blackjack-v1", 5000, 2000),
        Trial("Acrobot-v1", 10_000),
        Trial("InvertedPendulum-v5", 5000, optimum=1000.0),
        *_control("ball_in_cup-catch walker-stand", 25_000),
    ],
}


def trials_of(suite: str, names: list[str] | None) -> list[Trial]:
    """Those with these ids or kinds, or all."""
    known = {name for trial in SUITES[suite] for name in (trial.task, trial.kind) if name}
    if unknown := [name for name in names or () if name not in known]:
        raise ValueError(f"The suite {suite} has no task {unknown[0]}. {suggestion(unknown[0], known)}")
    return [trial for trial in SUITES[suite] if names is None or trial.task in names or trial.kind in names]
