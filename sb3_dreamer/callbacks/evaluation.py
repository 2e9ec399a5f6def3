"""SB3's evaluation, which keeps the recurrent state, with the action masks that it leaves out."""

from typing import Any

from stable_baselines3.common import evaluation
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.training.collector import legal_actions
from sb3_dreamer.training.env_setup import require_masks


class _WithMasks:
    """Stands in for a model, and gives each `predict` the environment's present masks."""

    def __init__(self, model: Dreamer, env: VecEnv) -> None:
        require_masks(model.settings, env)
        self._model, self._env = model, env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def predict(self, *arguments: Any, **options: Any) -> Any:
        policy = self._model.policy
        legal = legal_actions(policy, self._env)
        masks = None if legal is None else legal[:, policy.action_codec.mask_order.argsort()]
        return self._model.predict(*arguments, action_masks=masks, **options)


def evaluate_policy(model: Dreamer, env: GymEnv | str, *arguments: Any, **options: Any) -> Any:
    """SB3's `evaluate_policy`, with its arguments and results, which also obeys the environment's action masks.

    :param model: If it was trained under `VecNormalize` and `env` has none, its statistics are applied.
    :param env: Anything that `Dreamer` takes as an environment.
    """
    vec_env = model.fitted_env(env, training=False)
    return evaluation.evaluate_policy(_WithMasks(model, vec_env), vec_env, *arguments, **options)


class MaskableEvalCallback(EvalCallback):
    """SB3's `EvalCallback`, with its arguments, which also obeys the action masks of `eval_env`."""

    model: Any

    def _init_callback(self) -> None:
        super()._init_callback()
        self._with_masks = _WithMasks(self.model, self.eval_env)

    def _on_step(self) -> bool:
        model, self.model = self.model, self._with_masks
        try:
            return super()._on_step()
        finally:
            self.model = model
