"""Who collects the data: the task's actor, uniform actions, or an actor that pursues an explorer's reward."""

from typing import Any

from sb3_dreamer.config import Settings
from sb3_dreamer.exploration.disagreement import Disagreement, InformationGain, RandomPriors
from sb3_dreamer.exploration.explorer import Explorer
from sb3_dreamer.exploration.mixtures import ClosedLoop, OneStep, OpenLoop
from sb3_dreamer.exploration.strategies import Intrinsic, Strategy, Uniform
from sb3_dreamer.exploration.variational import VIM, OneStepVIM, UniformSource
from sb3_dreamer.world.specs import Sizes

EXPLORATIONS: dict[str, type[Strategy] | type[Explorer]] = {
    "greedy": Strategy,
    "random": Uniform,
    "disag": Disagreement,
    "disag_info": InformationGain,
    "disag_noise": RandomPriors,
    "empow_step": OneStep,
    "empow_open": OpenLoop,
    "empow_state": ClosedLoop,
    "empow_action": UniformSource,
    "empow_step_action": OneStepVIM,
    "empow_vim": VIM,
}


def strategy_for(sizes: Sizes, settings: Settings) -> Strategy:
    choice = settings.exploration
    kind: Any = EXPLORATIONS[choice] if isinstance(choice, str) else choice
    return Intrinsic(kind, sizes, settings) if issubclass(kind, Explorer) else kind()


__all__ = ["EXPLORATIONS", "Explorer", "Intrinsic", "Strategy", "strategy_for"]
