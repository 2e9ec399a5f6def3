"""The world model as an environment."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn
from torch import Tensor

from sb3_dreamer.nn.runtime import Runtime, default_modes
from sb3_dreamer.policies import DreamerPolicy
from sb3_dreamer.replay import SequenceReplayBuffer, Windows
from sb3_dreamer.world.rollout import open_loop, rollout
from sb3_dreamer.world.specs import Batch

# The windows that are replayed at once, for starts.
_STARTS = 256


class DreamEnv(VecEnv):
    """Each episode starts from a replayed state, and goes on by the model's samples. It follows the model as it learns.

    :param replay: Gives the model's present replay.
    :param as_batch: Puts replayed windows on the model's device.
    """

    render_mode = None

    @default_modes()
    def __init__(
        self,
        policy: DreamerPolicy,
        replay: Callable[[], SequenceReplayBuffer],
        as_batch: Callable[[Windows], Batch],
        n_envs: int,
        length: int,
    ) -> None:
        if not replay().can_sample():
            raise ValueError(
                "dream_env starts from replayed states, but the replay holds none. Call load_replay_buffer(), or save "
                "the model with include=['start_states']."
            )
        self.policy, self.world, self.length = policy, policy.agent.inference_networks.world, length
        self.replay, self.as_batch = replay, as_batch
        super().__init__(n_envs, policy.observation_space, policy.action_space)
        self.draws, self.steps = Runtime(policy.device), np.zeros(n_envs, int)
        self.state = torch.zeros(n_envs, self.world.sizes.feature, device=policy.device)
        with torch.no_grad():
            if missing := policy.observation_codec.specs.keys() - self.world.decode(self.state).keys():
                raise ValueError(
                    f"dream_env needs a decoder, but representation={policy.settings.representation!r} has none for "
                    f"{min(missing)!r}."
                )
        self._seed(None)

    def _seed(self, seed: int | None) -> None:
        self.generator, self.starts = np.random.default_rng(seed), self.state[:0]
        self.draws.generator.manual_seed(int(self.generator.integers(2**62)))

    def _windows(self) -> Windows:
        replay = self.replay()
        while (found := replay.peek(_STARTS, replay.batch_length, self.generator)) is None:
            if not replay.can_sample():
                raise RuntimeError("The replay from which the dream starts has been emptied.")
        return found

    def _restart(self, which: np.ndarray) -> None:
        count = int(which.sum())
        while len(self.starts) < count:
            batch = self.as_batch(self._windows())
            feature = self.world.observe(batch, self.draws, training=False).feature
            # The later of the last two rows that is not an episode's end. Both cannot be.
            self.starts = torch.cat([self.starts, torch.where(batch.is_last[-1, :, None], feature[-2], feature[-1])])
        self.state[torch.from_numpy(which)], self.starts = self.starts[:count], self.starts[count:]
        self.steps[which] = 0

    def _observe(self, state: Tensor) -> Any:
        codec = self.policy.observation_codec
        decoded = codec.decode_predicted(self.world.decode(state, exact=True))
        for key, leaf in codec.leaves.items():
            decoded.setdefault(key, np.zeros((len(state), *(leaf.shape or ())), leaf.dtype))  # An empty one.
        return next(iter(decoded.values())) if codec.bare else decoded

    @default_modes()
    @torch.no_grad()
    def reset(self) -> Any:
        if self._seeds[0] is not None:
            self._seed(self._seeds[0])
        self._reset_seeds()
        self._restart(np.ones(self.num_envs, bool))
        self.reset_infos = [{} for _ in range(self.num_envs)]
        return self._observe(self.state)

    def step_async(self, actions: np.ndarray) -> None:
        self._action = torch.from_numpy(self.policy.action_codec.encode(actions)[0]).to(self.policy.device)

    @default_modes()
    @torch.no_grad()
    def step_wait(self) -> VecEnvStepReturn:
        draws, count = self.draws, self.num_envs
        noise = self.world.rssm.prior_noise(draws, 1, count)
        self.state = rollout(self.world, self.state, open_loop(self._action[None]), 1, noise, draws).feature[-1]
        self.steps += 1
        ends = draws.uniform(count) < self.world.terminal_probability(self.state)
        reward, terminated = self.world.reward(self.state, ends.float()).cpu().numpy(), ends.cpu().numpy()
        done = terminated | (self.steps >= self.length)
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": bool(cut)} for cut in done & ~terminated]
        if self.world.cost_head is not None:
            for info, cost in zip(infos, self.world.cost_head(self.state).tolist(), strict=True):
                info["cost"] = cost
        if done.any():
            last = self._observe(self.state)
            for i in np.flatnonzero(done):
                infos[i]["terminal_observation"] = (
                    {k: x[i] for k, x in last.items()} if isinstance(last, dict) else last[i]
                )
            self._restart(done)
        return self._observe(self.state), reward, done, infos

    @default_modes()
    @torch.no_grad()
    def _masks(self) -> np.ndarray:
        legal = self.world.legal(self.state)
        assert legal is not None
        return legal.cpu().numpy()[:, self.policy.action_codec.mask_order.argsort()]

    def has_attr(self, attr_name: str) -> bool:
        return attr_name == "render_mode" or (attr_name == "action_masks" and self.world.mask_head is not None)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name != "render_mode":
            raise AttributeError(f"A dream has no attribute {attr_name!r}.")
        return [None for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"A dream has no attribute {attr_name!r} to set.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name != "action_masks" or not self.has_attr(method_name):
            raise AttributeError(f"A dream has no method {method_name!r}.")
        return list(self._masks()[list(self._get_indices(indices))])

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def close(self) -> None:
        """A dream holds nothing that needs closing."""
