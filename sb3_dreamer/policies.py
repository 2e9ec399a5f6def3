"""Observations in, actions out, with the recurrent state explicit."""

from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import get_device
from torch import Tensor, nn

from sb3_dreamer.agent import Agent
from sb3_dreamer.arguments import from_plain, to_plain
from sb3_dreamer.behavior.actor import Actor, with_task
from sb3_dreamer.behavior.masks import legalized
from sb3_dreamer.behavior.noise import add_action_noise
from sb3_dreamer.config import Settings
from sb3_dreamer.io.archive import read_contents, write_contents
from sb3_dreamer.io.files import File, reading, writing
from sb3_dreamer.learner.graphs import InferenceGraphs
from sb3_dreamer.nn.runtime import Runtime, default_modes
from sb3_dreamer.nn.threads import threads_for
from sb3_dreamer.spaces.actions import ActionCodec
from sb3_dreamer.spaces.extractor import ExtractorEncoder
from sb3_dreamer.spaces.observations import ObservationCodec
from sb3_dreamer.utils.user_warnings import warn
from sb3_dreamer.world.specs import ObservationSpec

State = tuple[np.ndarray, ...]

_NO_STATE = """Dreamer is recurrent, and predict() without `state` forgets the episode so far. Pass the state along:

    state, start = None, True
    while True:
        action, state = model.predict(obs, state=state, episode_start=start)
        obs, reward, terminated, truncated, info = env.step(action)
        start = terminated or truncated
        if start:
            obs, info = env.reset()
"""
_TUPLE_GIVEN = (
    "You have passed a tuple to the predict() function instead of a Numpy array or a Dict. Gymnasium's reset() returns "
    "two things, `obs, info = env.reset()`, and a VecEnv's only `obs`."
)


class DreamerPolicy(BasePolicy):
    """The networks of a Dreamer, and the conversions between them and an environment.

    `MlpPolicy`, `CnnPolicy` and `MultiInputPolicy` are all this class, because the encoder follows the space.

    :param observation_space: The observation space.
    :param action_space: The action space.
    :param settings: The model's resolved settings.
    :param specs: How each observation key is read.
    """

    @default_modes()
    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        settings: Settings,
        specs: dict[str, ObservationSpec],
    ) -> None:
        super().__init__(observation_space, action_space)
        self.settings = settings
        self.observation_codec = ObservationCodec(observation_space, specs)
        self.action_codec = ActionCodec(action_space, settings.policy_kwargs.action_limit)
        options = settings.policy_kwargs
        encoder = ExtractorEncoder(self.observation_codec, options) if options.has_extractor else None
        self.agent = Agent(specs, self.action_codec.spec, settings, encoder)
        # Draws for `predict` alone, so that evaluating never changes the course of training.
        self.draws = Runtime(torch.device("cpu"))
        self.draws.generator.manual_seed(int(torch.randint(2**62, ())))
        self._stateless_calls, self._warned = 0, False
        self._graphs = InferenceGraphs(self.agent.acting_networks())

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "features_extractor":
            super().__setattr__(name, value)
        elif value is not None:  # SB3's constructor assigns None.
            raise AttributeError(
                "features_extractor cannot be replaced. Pass policy_kwargs={'features_extractor_class': ...} to a new "
                "model, or copy weights in with its load_state_dict()."
            )

    @property
    def features_extractor(self) -> nn.Module:  # type: ignore[override]
        """The encoder that trains: your `features_extractor_class`, or else the built-in one."""
        encoder = self.agent.world.encoder
        return encoder.extractor if isinstance(encoder, ExtractorEncoder) else encoder

    @default_modes()
    def extract_features(self, observation: Any) -> Tensor:  # type: ignore[override]
        """The encoder's output as (environments, `sizes.embed`), for observations as `predict` takes them."""
        world, arrays = self.agent.world, self.encode(observation)[0]
        tensors = {key: torch.as_tensor(array, device=self.device) for key, array in arrays.items()}
        with torch.no_grad():
            return world.encoder(tensors if world.encodes_raw else world.inputs(tensors)).float()

    def reconfigure(self, settings: Settings) -> None:
        """Takes on settings that differ only in what no network is built from."""
        self.settings = self.agent.settings = settings
        self.agent.world.gamma = self.agent.inference_networks.world.gamma = settings.gamma

    @default_modes()
    def predict(
        self,
        observation: Any,
        state: State | None = None,
        episode_start: np.ndarray | bool | None = None,
        deterministic: bool = False,
        *,
        action_masks: ArrayLike | None = None,
        explore: bool = False,
        task: ArrayLike | None = None,
    ) -> tuple[np.ndarray, State]:
        """See `Dreamer.predict`."""
        if explore and not self.agent.exploration.explores:
            raise ValueError("predict(explore=True) needs an explorer, but the model has exploration='greedy'.")
        arrays, batched = self.encode(observation)
        count = len(next(iter(arrays.values())))
        starts = np.zeros(count, bool) if episode_start is None else np.array(episode_start, bool).reshape(-1)
        if len(starts) not in (1, count):
            raise ValueError(f"episode_start has {len(starts)} entries, but there are {count} observations.")
        self._warn_if_forgetful(state is None and not starts.all())
        if state is None:
            state = self.initial_state(count)
        else:
            self._check_state(state, count)
        starts = starts if len(starts) == count else starts.repeat(count)
        draws, noise = None if deterministic else self.agent.draw(len(starts), self.draws), self.settings.action_noise
        legal = None if action_masks is None else self.action_codec.encode_masks(action_masks, count)
        tasks = None if task is None else self.task_tensor(task, count)
        state = self.step(arrays, state, starts, draws, explore, tasks, legal)
        if noise.evaluation or legal is not None:
            action = add_action_noise(
                torch.from_numpy(state[1]), self.action_codec.spec, noise.kind, noise.evaluation, self.draws
            )
            state = state[0], self.apply_action_masks(action, legal, self.draws)
        actions = self.action_codec.decode(state[1])
        if batched:
            return actions, state
        return actions[0] if actions.dtype == object else actions[0, ...], state

    def initial_state(self, count: int) -> State:
        """The state before an episode: the latent state and the previous action, encoded, all zero."""
        return tuple(np.zeros(shape, np.float32) for shape in self._state_shapes(count))

    def step(
        self,
        observation: dict[str, np.ndarray],
        state: State,
        starts: np.ndarray,
        draws: tuple[Tensor, Tensor] | None,
        explore: bool,
        task: Tensor | None = None,
        legal: np.ndarray | None = None,
    ) -> State:
        """The state after encoded observations. Its second part is the action to take. `draws` are the agent's."""
        device = self.agent.critic.return_scale.levels.device
        feature, action = (torch.as_tensor(part, dtype=torch.float32, device=device) for part in state)
        tensors = {key: torch.as_tensor(array, device=device) for key, array in observation.items()}
        noise = draws and tuple(x.to(device) for x in draws)
        allowed = None if legal is None else torch.as_tensor(legal, device=device)
        arguments = feature, action, tensors, torch.as_tensor(starts, device=device), noise, explore, task, allowed
        with torch.no_grad(), threads_for(self.agent.is_small):
            if draws is None:
                # An episode's first step can afford the thorough check.
                self.agent.follow_edits(thorough=bool(np.count_nonzero(starts) or not np.count_nonzero(state[0])))
            result = self._graphs.run(self.settings, device, self.agent.act, *arguments)
            return tuple(x.cpu().numpy().copy() for x in result)

    def apply_action_masks(self, action: Tensor, legal: np.ndarray | None, draws: Runtime) -> np.ndarray:
        """Encoded actions, with a random legal choice in place of each illegal one that noise has brought in."""
        spec = self.action_codec.spec
        if legal is not None:
            action = legalized(action, spec, torch.from_numpy(legal), draws.uniform(len(action), spec.variables))
        return action.numpy()

    @default_modes()
    def task_tensor(self, task: ArrayLike | None, count: int | None = None) -> Tensor | None:
        """One task vector, or `count` of them, as checked rows."""
        if task is None:
            return None
        size, rows = self.settings.policy_kwargs.task_size, np.atleast_2d(np.array(task, np.float32))
        if not size:
            raise ValueError("A task vector needs a model that was built with policy_kwargs={'task_size': its length}.")
        if rows.shape[1:] != (size,) or not len(rows) or (count and len(rows) not in (1, count)):
            raise ValueError(f"Tasks must have shape ({size},) or ({count or 'n'}, {size}), not {np.shape(task)}.")
        if not np.isfinite(rows).all():
            raise ValueError(f"A task vector must be finite, but is {task!r:.80}.")
        return torch.from_numpy(rows).to(self.device)

    @default_modes()
    def value(self, state: State, task: ArrayLike | None = None) -> np.ndarray:
        """See `Dreamer.value`."""
        with torch.no_grad():
            value, centering = self.agent.critic.value(self._read(state, task)[1]), self.agent.world.centering
            return (value if centering is None else value + centering.value_offset).cpu().numpy()

    @default_modes()
    def action_probabilities(
        self,
        state: State,
        deterministic: bool = False,
        *,
        action_masks: ArrayLike | None = None,
        task: ArrayLike | None = None,
    ) -> np.ndarray:
        """The probability of each discrete choice of the task's actor, before any `action_noise`.

        :param state: A state that `predict` returned. Give the other arguments as you gave them to `predict`.
        :return: (environments, choices), laid out as action masks: the choices of one element after another.
        """
        codec = self.action_codec
        if not codec.groups:
            raise ValueError(f"{self.action_space} has no discrete choices. For densities, call log_prob().")
        logits = self._distribution(state, deterministic, action_masks, task)[1][: len(codec.groups)]
        groups = [x.softmax(1).flatten(1) for x in codec.spec.choices(torch.cat(logits, -1).float())]
        return torch.cat(groups, -1).cpu().numpy()[:, codec.mask_order.argsort()]

    @default_modes()
    def log_prob(
        self,
        state: State,
        action: Any,
        deterministic: bool = False,
        *,
        action_masks: ArrayLike | None = None,
        task: ArrayLike | None = None,
    ) -> np.ndarray:
        """The log-probability of an action under the task's actor. A density is in the environment's units.

        As in SB3's PPO, it is the density before samples are cut to the bounds, where they pile up.

        :param state: As in `action_probabilities`, and so are the arguments after `action`.
        :param action: One action, or one for each environment. A single state takes any number of them.
        :return: One value for each action.
        """
        codec, (actor, distribution) = self.action_codec, self._distribution(state, deterministic, action_masks, task)
        encoded = torch.from_numpy(codec.encode(action)[0]).to(self.device)
        if 1 not in (counts := (len(encoded), len(state[0]))) and counts[0] != counts[1]:
            raise ValueError("There are {} actions, but the state is that of {} environments.".format(*counts))
        distribution = [x.float().expand(max(counts), *x.shape[1:]) for x in distribution]
        log_prob = actor.score(distribution, encoded.expand(max(counts), -1))[0].cpu().numpy()
        if self.settings.policy_kwargs.action_distribution == "discretized":
            return log_prob
        return log_prob - np.log(codec.radius[codec.radius > 0]).sum(dtype=np.float32)

    @torch.no_grad()
    def _distribution(
        self, state: State, deterministic: bool, masks: ArrayLike | None, task: ArrayLike | None
    ) -> tuple[Actor, list[Tensor]]:
        networks = self.agent.inference_networks if deterministic else self.agent
        feature, read = self._read(state, task)
        if masks is None:
            legal = networks.world.legal(feature)
        else:
            legal = torch.from_numpy(self.action_codec.encode_masks(masks, len(feature))).to(self.device)
        return networks.actor, networks.actor(read, legal)

    def _read(self, state: State, task: ArrayLike | None) -> tuple[Tensor, Tensor]:
        """A checked state's features, and what actors and critics read of them."""
        count = self.batch_size_of(state)
        feature = torch.as_tensor(state[0], dtype=torch.float32, device=self.device)
        return feature, with_task(feature, self.task_tensor(task, count), self.settings.policy_kwargs.task_size)

    def batch_size_of(self, state: Any) -> int:
        """The number of environments in a state, which must be one that `predict` could have returned."""
        count = len(state[0]) if isinstance(state, tuple | list) and state and np.ndim(state[0]) else 1
        self._check_state(state, count)
        return count

    def _check_state(self, state: Any, count: int) -> None:
        found = [np.shape(part) for part in state] if isinstance(state, tuple | list) else type(state).__name__
        if found != (shapes := self._state_shapes(count)):
            raise ValueError(
                f"state must be what predict() returned for as many environments, with shapes {shapes}, but has "
                f"shapes {found}. Pass None to the first predict()."
            )

    def _state_shapes(self, count: int) -> list[tuple[int, int]]:
        return [(count, self.agent.sizes.feature), (count, self.agent.sizes.action.size)]

    def encode(self, observation: Any, tuple_error: str = _TUPLE_GIVEN) -> tuple[dict[str, np.ndarray], bool]:
        """As the codec's `encode`. `tuple_error` is the error for an observation that still has its info beside it."""
        try:
            return self.observation_codec.encode(observation)
        except ValueError as error:
            # A Tuple space may have this form too, so it counts as the mistake only if it does not fit.
            if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict | list):
                raise ValueError(tuple_error) from error
            raise

    def _warn_if_forgetful(self, stateless: bool) -> None:
        self._stateless_calls = self._stateless_calls + 1 if stateless else 0
        if self._stateless_calls > 1 and not self._warned:
            self._warned = True
            warn(_NO_STATE)

    def _predict(self, observation: Any, deterministic: bool = False) -> Tensor:
        raise NotImplementedError("DreamerPolicy is recurrent: call predict(observation, state, episode_start).")

    def description(self) -> dict[str, Any]:
        """What a file needs in order to build this policy again."""
        return {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "settings": to_plain(self.settings),
            "readings": {key: asdict(spec) for key, spec in self.observation_codec.specs.items()},
        }

    def save(self, path: File) -> None:
        """Saves the policy alone, which is enough for `predict`."""
        with writing(path, "") as archive:
            write_contents(archive, "policy", self.description(), {"policy": self.state_dict()})

    @classmethod
    @default_modes()
    def load(
        cls,
        path: File,
        device: torch.device | str = "auto",
        *,
        custom_objects: dict[str, Any] | None = None,
        allow_pickle: bool = False,
    ) -> Self:
        """Loads what `save` wrote. The arguments are as in `Dreamer.load`."""
        with reading(path, "", "policy") as archive:
            data, params = read_contents(archive, "policy", custom_objects or {}, allow_pickle)
        settings = from_plain(data["settings"])
        with torch.random.fork_rng(devices=[]):  # The first weights are replaced: leave the user's generator.
            policy = cls(data["observation_space"], data["action_space"], settings, saved_specs(data))
        policy.load_state_dict(params["policy"])
        return policy.to(supported_device(device))


def supported_device(asked: torch.device | str) -> torch.device:
    if (device := get_device(asked)).type == "mps":
        raise ValueError(
            "device='mps' is not supported, since MPS has no float64, in which many observations are read. Pass "
            "device='cpu'."
        )
    return device


def saved_specs(data: dict[str, Any]) -> dict[str, ObservationSpec]:
    """How a saved policy reads its observations, whatever would be guessed today."""
    return {key: ObservationSpec(**fields) for key, fields in data["readings"].items()}


MlpPolicy = CnnPolicy = MultiInputPolicy = DreamerPolicy
