"""Who collects the data: the task's actor, uniform actions, or an actor that pursues an explorer's reward."""

from typing import Any

from sb3_dreamer.exploration.disagreement import Disagreement
from sb3_dreamer.exploration.explorer import Explorer
from sb3_dreamer.exploration.strategies import Intrinsic, Strategy, Uniform
from sb3_dreamer.settings import Settings
from sb3_dreamer.world.specs import Sizes

EXPLORATIONS: dict[str, type[Strategy] | type[Explorer]] = {
    "greedy": Strategy,
    "random": Uniform,
    "disag": Disagreement,
}


def strategy_for(sizes: Sizes, settings: Settings) -> Strategy:
    choice = settings.exploration
    kind: Any = EXPLORATIONS[choice] if isinstance(choice, str) else choice
    return Intrinsic(kind, sizes, settings) if issubclass(kind, Explorer) else kind()


__all__ = ["EXPLORATIONS", "Explorer", "Strategy", "strategy_for"]
