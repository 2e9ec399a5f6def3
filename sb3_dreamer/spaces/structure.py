"""Nested spaces as flat ones, with a key such as "arm/0/angle" for each leaf."""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from sb3_dreamer.spaces.text import Tokens, is_text

# The key of a space that is neither a Dict nor a Tuple.
BARE_KEY = "observation"
NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def children(space: spaces.Space) -> dict[Any, spaces.Space] | None:
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def _walk(space: spaces.Space, path: tuple[str, ...]) -> Iterator[tuple[str, spaces.Space]]:
    parts = children(space)
    if parts is None:
        yield "/".join(path), space
    for key, part in (parts or {}).items():
        yield from _walk(part, (*path, str(key)))


def leaves(space: spaces.Space, role: str) -> dict[str, spaces.Space]:
    """The leaves by key, sorted. `role` is "observation", whose text becomes `Tokens`, or "action"."""
    found: dict[str, spaces.Space] = {}
    for key, leaf in _walk(space, ()):
        if role == "observation" and is_text(leaf):
            leaf = Tokens.of(leaf)
        if not isinstance(leaf, NUMERIC):
            text = ", Text" if role == "observation" else ""
            raise ValueError(
                f"The {role} space has a {type(leaf).__name__}{f' at {key!r}' if key else ''}, which Dreamer does not "
                f"support. Use Box, Discrete, MultiDiscrete, MultiBinary{text}, and "
                "Dicts and Tuples of them. Pad what varies in length to a fixed shape."
            )
        if key in found:
            raise ValueError(f"Two parts of the {role} space have the key {key!r} once it is flattened. Rename one.")
        found[key] = leaf
    # An empty array holds nothing to read or to choose.
    if not any(0 not in (leaf.shape or ()) for leaf in found.values()):
        raise ValueError(f"The {role} space {space} is empty.")
    return {role: found[""]} if children(space) is None else dict(sorted(found.items()))


def adapted_space(space: spaces.Space) -> spaces.Space:
    """An observation space that a `VecEnv` can hold: the same one if it can, else one that is flat and numeric."""
    flat, parts = leaves(space, "observation"), children(space)
    if parts is None:
        return flat[BARE_KEY]
    return space if all(isinstance(part, NUMERIC) for part in parts.values()) else spaces.Dict(flat)


def lookup(observation: Any, key: str) -> Any:
    """The leaf at `key` of an observation that is nested or already flat. Raises `KeyError` if there is none."""
    if isinstance(observation, Mapping):
        if key in observation:
            return observation[key]
        parts = list(observation.items())
    else:
        parts = list(enumerate(observation)) if isinstance(observation, tuple | list) else []
    for name, part in parts:
        if key == str(name):
            return part
        if key.startswith(f"{name}/"):
            try:
                return lookup(part, key.removeprefix(f"{name}/"))
            except KeyError:
                continue
    raise KeyError(key)


class AdaptObservation(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Gives observations in the form of `adapted_space`."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        self.observation_space = adapted_space(env.observation_space)

    def observation(self, observation: Any) -> Any:
        return adapted(observation, self.observation_space)


def adapted(observation: Any, space: spaces.Space) -> Any:
    """One observation, as a member of the `adapted_space` that is given."""
    if isinstance(space, Tokens):
        return space.encode(observation)
    if isinstance(space, spaces.Dict):
        return {key: adapted(lookup(observation, key), leaf) for key, leaf in space.items()}
    return observation


def adapt(env: gym.Env) -> gym.Env:
    """The environment, wrapped only if its observations have text or nesting."""
    return env if adapted_space(env.observation_space) is env.observation_space else AdaptObservation(env)
