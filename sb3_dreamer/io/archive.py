"""SB3's zip layout: a JSON file called `data`, and one `.pth` file for each state dict."""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.utils import get_system_info

from sb3_dreamer.io import migrate
from sb3_dreamer.io.data import from_data, has_pickle, is_plain_dict, to_data
from sb3_dreamer.io.files import check_header, header, read_member
from sb3_dreamer.utils.imports import refuse_imports


def write_contents(archive: zipfile.ZipFile, kind: str, data: Mapping[str, Any], params: Mapping[str, Any]) -> None:
    archive.writestr("data", json.dumps(header(kind) | to_data(dict(data)), indent=1))
    for name, state in params.items():
        with archive.open(f"{name}.pth", "w", force_zip64=True) as file:
            torch.save(state, file)
    archive.writestr("_stable_baselines3_version", stable_baselines3.__version__)
    archive.writestr("system_info.txt", get_system_info(print_info=False)[1])


def read_contents(
    archive: zipfile.ZipFile, kind: str, replacements: Mapping[str, Any], allow_pickle: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The data and the state dicts. An entry that has a replacement is never decoded.

    A setting is replaced only if it is pickled: any other change to the settings has to be checked.
    """

    def decode(entries: dict[str, Any]) -> dict[str, Any]:
        return {
            key: replacements[key] if key in replacements else from_data(value, key, allow_pickle)
            for key, value in entries.items()
        }

    def setting(name: str, value: Any, given: Mapping[str, Any], key: str) -> Any:
        if key not in given or not has_pickle(value):
            return from_data(value, name, allow_pickle)
        if isinstance(given[key], Mapping) and is_plain_dict(value):
            return {inner: setting(name, item, given[key], inner) for inner, item in value.items()}
        return given[key]

    saved = json.loads(read_member(archive, "data"))
    check_header(saved, kind)
    # It is written last. Damage to the table of contents can hide all entries from some point on.
    archive.getinfo("system_info.txt")
    saved = migrate.model(saved, archive.namelist()) if kind == "model" else migrate.policy(saved)
    settings = {key: setting(key, value, replacements, key) for key, value in saved.pop("settings").items()}
    groups = {"settings": settings, "attributes": decode(saved.pop("attributes", {}))}
    entries = decode(saved)
    # These are looked up in torch, which imports some of its submodules by name.
    for spec in entries["readings"].values():
        if spec["dtype"] not in (None, *np.sctypeDict):
            raise zipfile.BadZipFile(f"{spec['dtype']!r} is not the name of a dtype")
    if not allow_pickle:
        refuse_imports(settings["policy_kwargs"])
        if "replay_buffer_kwargs" not in replacements:
            refuse_imports(groups["attributes"].get("replay_buffer_kwargs") or {})
    params = {
        name.removesuffix(".pth"): torch.load(
            io.BytesIO(read_member(archive, name)), map_location="cpu", weights_only=True
        )
        for name in archive.namelist()
        if name.endswith(".pth")
    }
    version = saved["format_version"]
    return entries | groups, {name: migrate.state_dict(state, name, version) for name, state in params.items()}
