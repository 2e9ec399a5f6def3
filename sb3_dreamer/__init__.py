"""Dreamer and its exploration variants as a Stable-Baselines3 algorithm."""

from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.callbacks.checkpoints import ResumeCallback
from sb3_dreamer.callbacks.evaluation import MaskableEvalCallback, evaluate_policy
from sb3_dreamer.callbacks.heat_maps import HeatMapCallback
from sb3_dreamer.callbacks.report import ReportCallback
from sb3_dreamer.config import ScheduleSettings, Settings
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.envs import make_env
from sb3_dreamer.experiments.sharing import push_to_hub
from sb3_dreamer.exploration import Explorer
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.policies import CnnPolicy, DreamerPolicy, MlpPolicy, MultiInputPolicy
from sb3_dreamer.queries.imagine import Prediction
from sb3_dreamer.replay import Sampler, SequenceReplayBuffer, Steps, Windows
from sb3_dreamer.replay.store import Column
from sb3_dreamer.utils.version import __version__
from sb3_dreamer.world.representation import Representation
from sb3_dreamer.world.specs import ActionSpec, Batch, ObservationSpec, Observed, Sizes

__all__ = [
    "ActionSpec",
    "Batch",
    "CnnPolicy",
    "Column",
    "Dreamer",
    "DreamerPolicy",
    "Explorer",
    "HeatMapCallback",
    "Imagined",
    "MaskableEvalCallback",
    "MlpPolicy",
    "MultiInputPolicy",
    "ObservationSpec",
    "Observed",
    "Prediction",
    "ReportCallback",
    "Representation",
    "ResumeCallback",
    "Runtime",
    "Sampler",
    "ScheduleSettings",
    "SequenceReplayBuffer",
    "Settings",
    "Sizes",
    "Steps",
    "Windows",
    "__version__",
    "evaluate_policy",
    "make_env",
    "push_to_hub",
]
