"""The methods of `Dreamer` that look into its world model, or put it to new uses."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from sb3_dreamer.agent import RewardOverride
from sb3_dreamer.algorithm.trainer import UpdateMethods
from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.data import sequences
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.policies import State
from sb3_dreamer.settings.model import Part
from sb3_dreamer.settings.validation import Natural, checked
from sb3_dreamer.world.dreaming import dream
from sb3_dreamer.world.specs import Sizes


class Prediction(NamedTuple):
    """What `Dreamer.imagine` expects of each step, as (steps, ...), or (steps, batch, ...) for a batch."""

    observation: Any
    """An array, or a dict of them with flat keys. It is None if the representation has no decoder."""
    reward: np.ndarray
    terminated: np.ndarray
    """The chance that the step ends the episode."""


class WorldModelMethods(UpdateMethods):
    @property
    def sizes(self) -> Sizes:
        """The widths that a module for `attach` needs: `feature`, `deter`, `stoch`, `embed` and `action.size`."""
        return self.policy.agent.sizes

    def imagine(self, observations: Any, actions: Any, deterministic: bool = True) -> Prediction:
        """Watches the observations, and then predicts the outcome of each further action without seeing it.

        :param observations: P observations from an episode's start, each as `predict` takes it, in a list. An array
            with time first, or a dict of them, will do too.
        :param actions: More than P - 1 actions, where action t follows observation t.
        :param deterministic: Whether to take the modes of the latent states.
        :return: One prediction for each action from number P - 1 on.
        """
        given, world = sequences.read(self.policy, observations, actions), self.policy.agent.world
        prefix = sequences.as_batch(self.policy, given)
        watched = len(prefix.reward)
        if len(given.action) < watched:
            raise ValueError(f"{watched} observations need at least {watched} actions, so that one is left to predict.")
        draws = None if deterministic else self.policy.draws
        feature = dream(world, prefix, given.action[watched - 1 :], draws)[watched:]

        def array(x: Tensor) -> np.ndarray:
            return (x.unflatten(0, feature.shape[:2]) if given.batched else x).cpu().numpy()

        with torch.no_grad():
            rows, codec = feature.flatten(0, 1), self.policy.observation_codec
            decoded = codec.decode({key: array(x) for key, x in world.decode(rows).items()})
            observation = next(iter(decoded.values()), None) if codec.bare or not decoded else decoded
            return Prediction(observation, array(world.predict(rows)[0]), array(world.terminal_chance(rows)))

    def intrinsic_reward(self, observations: Any, actions: Any) -> np.ndarray:
        """What the explorer makes of each step, before it is standardised. Empowerment is in nats.

        :param observations: P observations from an episode's start, as in `imagine`.
        :param actions: At least P - 1 actions. The outcomes of further ones are imagined.
        :return: The reward of each action: (steps,), or (steps, batch). An empowerment is that of the state reached.
        """
        given, agent = sequences.read(self.policy, observations, actions), self.policy.agent
        if not len(given.action):
            raise ValueError("intrinsic_reward needs at least one action.")
        prefix = sequences.as_batch(self.policy, given)
        # Explorers learn from sampled states, so modes would be strange to them. The same call draws the same again.
        draws = Runtime(self.policy.device)
        draws.generator.manual_seed(0)
        feature = dream(agent.world, prefix, given.action[len(prefix.reward) - 1 :], draws)
        reward = agent.intrinsic_reward(feature, given.action, draws).cpu().numpy()
        return reward if given.batched else reward[:, 0]

    def value(self, state: State, task: ArrayLike | None = None) -> np.ndarray:
        """The discounted return that the critic expects of the task's actor.

        :param state: A state that `predict` returned.
        :param task: As in `predict`.
        :return: One value for each environment.
        """
        return self.policy.value(state, task)

    def adapt(self, reward_fn: Callable[[Imagined], Tensor], n_updates: int, tasks: ArrayLike | None = None) -> None:
        """Retrains the task's actor and critic for a new reward, inside the world model, which does not change.

        :param reward_fn: Takes an `Imagined` of N rollouts of H steps, and returns the (H, N) rewards of the steps.
        :param n_updates: The number of updates. Their rollouts start from replayed states.
        :param tasks: Task vectors as rows, of which each rollout draws one. It needs `policy_kwargs["task_size"]`.
        """
        if not callable(reward_fn):
            raise TypeError(f"reward_fn must be a function of an Imagined, but is {reward_fn!r}.")
        if "behavior" in self.settings.model_kwargs.frozen:
            raise ValueError("adapt trains the actor, which is frozen. Call thaw('behavior') first.")
        self._train(
            checked(n_updates, Natural, "n_updates"), override=RewardOverride(reward_fn, self.policy.task_tensor(tasks))
        )

    def train_on(
        self, observations: Any, actions: Any, rewards: ArrayLike, terminated: ArrayLike | None = None
    ) -> None:
        """Makes one update from your own sequences, which are not stored. Each is read as an episode's beginning.

        :param observations: T + 1 observations or batches of them, as in `imagine`.
        :param actions: The T actions between them.
        :param rewards: The reward of each action: (T,), or (T, batch).
        :param terminated: In the same shape. Only the last step may be true.
        """
        given = sequences.read(self.policy, observations, actions)
        steps = len(next(iter(given.observation.values())))
        if not 0 < len(given.action) == steps - 1:
            raise ValueError(
                f"train_on needs T actions and T + 1 observations, but got {len(given.action)} and {steps}."
            )
        self._train(1, batch=sequences.as_batch(self.policy, given, rewards, terminated))

    def freeze(self, *parts: Part) -> None:
        """Stops parts from training. Their weights stay bit-identical, and gradients still pass through them.

        :param parts: "posterior" (all that gives an observed state: encoder, recurrent cell and posterior), "prior",
            "decoder" (the representation), "heads" (reward and continue), "world" (those four), or "behavior" (all
            actors, critics and explorers, which leaves the world model to train alone).
        """
        if not parts:
            raise ValueError("freeze needs the parts to freeze, such as freeze('world').")
        self._set_frozen(self.learner.frozen | self.learner.expanded(parts))

    def thaw(self, *parts: Part) -> None:
        """Undoes `freeze`, for these parts or, with none given, for all."""
        self._set_frozen(self.learner.frozen - self.learner.expanded(parts) if parts else frozenset())

    def _set_frozen(self, parts: frozenset[str]) -> None:
        self.learner.freeze(parts)
        model = dataclasses.replace(
            self.settings.model_kwargs, frozen=checked(sorted(parts), tuple[Part, ...], "parts")
        )
        self.settings = self.policy.settings = dataclasses.replace(self.settings, model_kwargs=model)

    def attach(self, name: str, module: nn.Module, detach: bool = False) -> None:
        """Trains your own module in every update, at the world model's rate. It is saved with the model.

        :param name: The name of its loss in the logs, and its key in `attached`.
        :param module: Its `forward` takes an `Observed` and returns a scalar loss, or a dict of them.
        :param detach: Whether it reads detached states. Otherwise its loss shapes the world model too.
        """
        self.learner.attach(name, module, checked(detach, bool, "detach"))

    @property
    def attached(self) -> dict[str, nn.Module]:
        """The modules given to `attach`, by name."""
        return {name: attachment.module for name, attachment in self.learner.attachments.items()}
