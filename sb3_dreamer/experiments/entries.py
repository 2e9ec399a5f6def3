"""Finds an environment's entry in a config, and reports misspelt ids and keys that are not indented under one."""

import difflib
import fnmatch
import re

import gymnasium as gym

from sb3_dreamer.config.foreign import FOREIGN
from sb3_dreamer.envs.suites import suite_of
from sb3_dreamer.experiments.document import ConfigError, Document
from sb3_dreamer.experiments.keys import ARGUMENTS, COMMAND_LINE_KEYS, RUN_DEFAULTS, ZOO_ONLY_KEYS, where_key_belongs
from sb3_dreamer.utils.user_warnings import warn


def entry_for(env_id: str, names: list[str], as_the_zoo: bool = False) -> str | None:
    """The id itself, else the longest pattern that fits it, else "atari" for an Atari game, else "default"."""
    patterns = sorted((name for name in names if fnmatch.fnmatchcase(env_id, name)), key=len, reverse=True)
    # The zoo also counts the ids that skip frames by themselves, such as Pong-v4.
    is_atari = suite_of(env_id) == "atari" or (as_the_zoo and "AtariEnv" in str(gym.spec(env_id).entry_point))
    candidates = [env_id, *patterns, *(["atari"] if is_atari else []), "default"]
    return next((name for name in candidates if name in names), None)


def check_unused_entries(env_id: str, document: Document, entry: str | None) -> None:
    """Refuses what is plainly meant for this environment and would be ignored. Warns where it only may be."""
    faults, above = [], None
    for name in document.entries():
        place, used = document.places[name,], name == entry or document.is_aliased(name)
        beside_empty = entry is not None and above == entry and document.entry(entry) is None
        if not used and (_is_setting(name) or (beside_empty and not document.holds_keys(name))):
            message = f"{place}: {name!r} is outside of any entry. Indent it with spaces under `{above or env_id}:`."
            if above in (None, entry) or document.is_aliased(above or name):
                faults.append(message)
            else:
                warn(message)
            continue
        above = name
        if used or entry == env_id:
            continue
        message = f"{place}: The entry {name!r} does not fit {env_id}. Write the id exactly as in --env."
        if _is_same_id_misspelt(name, env_id):
            faults.append(message)
        elif _resembles(name, env_id):
            warn(message)
    if faults:
        raise ConfigError("\n".join(faults))


def _is_setting(name: str) -> bool:
    name = name.strip()
    misspelt = name.islower() and difflib.get_close_matches(name, [*ARGUMENTS, *RUN_DEFAULTS], cutoff=0.85)
    return bool(where_key_belongs(name) or name in ZOO_ONLY_KEYS | COMMAND_LINE_KEYS | FOREIGN or misspelt)


def _is_same_id_misspelt(name: str, env_id: str) -> bool:
    """Whether a name that does not fit would, but for its case, its punctuation, or the id's version or prefix."""
    if fnmatch.fnmatchcase(env_id, name) or name in gym.registry:
        return False
    forms = [env_id, env_id.rpartition(":")[2], env_id.rpartition("/")[2]]
    forms += [re.sub(r"-v\d+$", "", form) for form in forms]
    separator = "-" if "*" in name else ""  # "Hopper-*" is not meant for HopperBulletEnv-v0.
    pattern, *loose = (re.sub(r"[^a-z0-9*]", separator, text.lower()) for text in (name, *forms))
    return bool(pattern) and any(fnmatch.fnmatchcase(form, pattern) for form in loose)


def _resembles(name: str, env_id: str) -> bool:
    """Whether it is a letter or two away. Ids that differ in a number are usually those of other environments."""
    other = name in gym.registry or re.findall(r"\d+", name) != re.findall(r"\d+", env_id) or "*" in name
    return not other and difflib.SequenceMatcher(None, name, env_id).ratio() > max(0.85, 1 - 1.6 / len(env_id))
