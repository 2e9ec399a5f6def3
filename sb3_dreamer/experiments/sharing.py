"""A model as a repository on the Hugging Face Hub, in huggingface_sb3's layout."""

import copy
import datetime
import json
import re
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import yaml

from sb3_dreamer.arguments import to_plain
from sb3_dreamer.config.validation import PositiveInt, checked
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.envs import make_env
from sb3_dreamer.experiments.config import Config
from sb3_dreamer.experiments.folder import RunFolder
from sb3_dreamer.experiments.playing import EVALUATION_SEED, Camera, filmable, play, policy_name
from sb3_dreamer.io.hub import PREFIX, hub_api
from sb3_dreamer.training.persistence import without_paths
from sb3_dreamer.utils.extras import require
from sb3_dreamer.utils.user_warnings import warn
from sb3_dreamer.utils.version import __version__

# The keys of a config that say how to evaluate. Others may hold paths of the user's machine.
_PUBLISHED = ("policy", "env_kwargs", "eval_env_kwargs", "env_wrapper", "deterministic_eval")
_CHOICES = ("camera", "render_quality", "render_mode", "mask_key")
# Attributes that hold observations, or whatever a `Monitor` has copied from the infos.
_PRIVATE = ("_last_obs", "_last_original_obs", "ep_info_buffer", "start_states")
_CARD = """\
---
{metadata}---

# Dreamer on `{env_id}`

A world model and its policy, trained for {steps:,} steps with sb3-dreamer {version}.
Its return is {score} over {episodes} episodes.

```python
from sb3_dreamer import Dreamer

model = Dreamer.load({name!r})
action, state = model.predict(observation, state=None, deterministic=True)  # Pass `state` to the next call.
```

`run.json` has its settings, and the options of its environment{withheld}.
"""


def push_to_hub(
    model: Dreamer,
    repo_id: str,
    env: gym.Env | str,
    *,
    n_eval_episodes: int = 10,
    private: bool = False,
    start_states: bool = False,
    config: Mapping[str, Any] | None = None,
    all_env_options: bool = False,
) -> str:
    """Evaluates and films a model, and uploads it with a model card. It needs the extra `hub`, and `hf auth login`.

    :param model: The model.
    :param repo_id: "user/repository". It is created if it does not exist.
    :param env: An id or a `gymnasium.Env`, for the evaluation and the video.
    :param n_eval_episodes: The number of episodes whose mean return the card states.
    :param private: Whether a new repository is private. One that is public already is then refused.
    :param start_states: Whether to publish your newest replayed steps too, which `adapt` and `dream_env` need.
    :param config: A config's entry, whose `env_kwargs` and other options of the evaluation apply to an id.
    :param all_env_options: Whether to publish all of that config's options for the environment and its wrappers. By
        default those with text are left out, because text may be a password or a path.
    :return: The repository's address.
    """
    episodes = checked(n_eval_episodes, PositiveInt, "n_eval_episodes")
    start_states = checked(start_states, bool, "start_states")
    all_env_options = checked(all_env_options, bool, "all_env_options")
    require("imageio_ffmpeg", "hub")
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repo_id):
        raise ValueError(f"repo_id must have the form user/repository, but is {repo_id!r}.")
    given = {"policy": policy_name(model)} | {key: x for key, x in (config or {}).items() if key in _PUBLISHED}
    entry = Config(env if isinstance(env, str) else _name_of(env), given, {})
    published, withheld = (given, []) if all_env_options else _without_text(entry)
    with hub_api() as api, tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if isinstance(env, str):
            with filmable(env, entry.env_options(evaluation=True)) as made:
                results = _evaluate(model, made, episodes, entry["deterministic_eval"], folder)
        else:
            results = _evaluate(model, Camera(make_env(env)), episodes, entry["deterministic_eval"], folder)
        short_id = re.sub(r"[^\w.-]", "-", entry.env_id.rpartition(":")[2])
        _write_model(model, folder / f"dreamer-{short_id}.zip", start_states)
        settings = json.loads(json.dumps(to_plain(model.settings), default=lambda x: getattr(x, "__name__", "code")))
        RunFolder(folder).write(entry.env_id, model.seed, published, published | settings)
        (folder / "results.json").write_text(json.dumps(results))
        (folder / "README.md").write_text(_card(model, repo_id, short_id, results, withheld), "utf-8")
        address = api.create_repo(repo_id, private=private or None, exist_ok=True)
        if private and not api.model_info(repo_id).private:
            raise ValueError(f"{repo_id} exists and is public. Nothing was uploaded: make it private, or name another.")
        api.upload_folder(repo_id=repo_id, folder_path=folder, commit_message=f"Upload Dreamer on {short_id}")
    if withheld:
        warn(
            f"Not published, as text may be a password or a path: {', '.join(withheld)}. If others need these to make "
            "the environment, push again with all_env_options=True, or --all-env-options."
        )
    return str(address)


def _without_text(entry: Config) -> tuple[dict[str, Any], list[str]]:
    """The entry's values without the options that may be private, and the names of those options."""
    values, withheld = dict(entry.values), list[str]()

    def public(group: str, options: Mapping[str, Any]) -> dict[str, Any]:
        kept = {key: x for key, x in options.items() if _is_numeric(x) or _is_choice(group, key, x)}
        withheld.extend(f"{group}.{key}" for key in options if key not in kept)
        return kept

    for group in ("env_kwargs", "eval_env_kwargs"):
        if entry[group]:
            values[group] = public(group, entry[group])
    if wrappers := entry.wrapper_entries():
        values["env_wrapper"] = [
            {name: public(name, options or {}) for name, options in x.items()} if isinstance(x, Mapping) else x
            for x in wrappers
        ]
    return values, withheld


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_numeric, value))
    return value is None or isinstance(value, int | float)


def _is_choice(group: str, key: str, value: Any) -> bool:
    """Whether it is an option of `make_env` itself whose text only names a choice."""
    is_generated = key == "distractors" and value == "generated"
    return group.endswith("env_kwargs") and (key in _CHOICES or is_generated)


def _name_of(env: Any) -> str:
    if not isinstance(env, gym.Env):
        raise TypeError(f"env must be an id or one gymnasium.Env, but is {env!r:.80}.")
    return env.unwrapped.spec.id if env.unwrapped.spec else type(env.unwrapped).__name__


def _evaluate(model: Dreamer, env: gym.Env, episodes: int, deterministic: bool, folder: Path) -> dict[str, Any]:
    model.fitted_env(env)
    env.get_wrapper_attr("film_next_episode")(folder / "replay.mp4")
    returns = [play(model, env, EVALUATION_SEED + i, deterministic).reward.sum(dtype=float) for i in range(episodes)]
    return {
        "mean_reward": float(np.mean(returns)),
        "std_reward": float(np.std(returns)),
        "is_deterministic": deterministic,
        "n_eval_episodes": episodes,
        "eval_datetime": datetime.datetime.now(datetime.UTC).isoformat(),
    }


def _write_model(model: Dreamer, path: Path, start_states: bool) -> None:
    public = copy.copy(model)
    vars(public).update(without_paths(vars(model)))
    public.save(path, exclude=_PRIVATE, include=["start_states"] if start_states else [])
    with zipfile.ZipFile(path) as archive:
        path.with_name("config.json").write_bytes(archive.read("data"))


def _card(model: Dreamer, repo_id: str, env_id: str, results: Mapping[str, Any], withheld: list[str]) -> str:
    score, task = f"{results['mean_reward']:.2f} +/- {results['std_reward']:.2f}", "reinforcement-learning"
    result = {
        "task": {"type": task, "name": task},
        "dataset": {"type": env_id, "name": env_id},
        "metrics": [{"type": "mean_reward", "name": "mean_reward", "value": score, "verified": False}],
    }
    metadata = {
        "library_name": "stable-baselines3",
        "tags": [env_id, "deep-reinforcement-learning", task, "stable-baselines3", "sb3-dreamer"],
        "model-index": [{"name": "Dreamer", "results": [result]}],
    }
    return _CARD.format(
        metadata=yaml.safe_dump(metadata, sort_keys=False),
        env_id=env_id,
        steps=model.trainer.lifetime_steps,
        version=__version__,
        score=score,
        episodes=results["n_eval_episodes"],
        name=PREFIX + repo_id,
        withheld=f", except for {', '.join(f'`{name}`' for name in withheld)}" if withheld else "",
    )
