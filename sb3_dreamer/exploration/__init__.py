"""Who collects the data: the task's actor, uniform actions, or an actor that pursues an explorer's reward."""

from sb3_dreamer.exploration.disagreement import Disagreement
from sb3_dreamer.exploration.explorer import Explorer
from sb3_dreamer.exploration.strategies import Intrinsic, Strategy, Uniform

EXPLORATIONS: dict[str, type[Strategy] | type[Explorer]] = {
    "greedy": Strategy,
    "random": Uniform,
    "disag": Disagreement,
}

__all__ = ["EXPLORATIONS", "Explorer", "Intrinsic", "Strategy"]
