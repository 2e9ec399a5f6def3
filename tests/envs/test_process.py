"""What making and drawing environments does to a new process, which has no display."""

import os
import subprocess
import sys

import pytest

UNSET = ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "SDL_VIDEODRIVER")

EVERY_SUITE = """
import logging, os, random, signal, warnings
import numpy as np
from sb3_dreamer import make_env

def state():
    return {
        "variables": dict(os.environ),
        "logging": (list(logging.root.handlers), logging.root.level),
        "warnings": [rule for rule in warnings.filters if rule[1] is None and rule[2].__module__ == "builtins"],
        "generators": (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "files": os.listdir(),
    }

before = state()
for name, options in {
    "Pendulum-v1": {"pixels": True},
    "dm_control/cartpole-swingup-v0": {"pixels": True},
    "MiniGrid-Empty-5x5-v0": {},
    "CrafterReward-v1": {"area": (20, 20)},
    "vizdoom/Basic-v1": {},
}.items():
    env = make_env(name, n_envs=1, **options)
    env.reset()
    env.step(np.array([env.action_space.sample()]))
    assert env.render().std() > 5, name
    env.close()
    changed = {key: x for key, x in state().items() if x != before[key]}
    assert not changed, (name, changed)
"""

WITHOUT_OPENGL = """
from sb3_dreamer import make_env
from sb3_dreamer.envs import opengl

opengl._works = lambda backend: False
print(sorted(make_env("dm_control/cartpole-swingup-v0").reset()[0]))
make_env("dm_control/cartpole-swingup-v0", pixels=True)
"""


def run_python(code, folder):
    variables = {key: x for key, x in os.environ.items() if key not in UNSET}
    return subprocess.run([sys.executable, "-c", code], cwd=folder, env=variables, capture_output=True, text=True)


@pytest.mark.render
def test_every_suite_draws_without_an_error_and_leaves_the_process_as_it_was(tmp_path):
    result = run_python(EVERY_SUITE, tmp_path)
    assert result.returncode == 0, result.stderr
    assert "error" not in result.stderr.lower()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems bring their own OpenGL")
def test_without_opengl_states_work_and_pixels_say_what_to_install(tmp_path):
    result = run_python(WITHOUT_OPENGL, tmp_path)
    assert result.stdout.strip() == "['position', 'velocity']"
    assert "apt-get install libegl1" in result.stderr
