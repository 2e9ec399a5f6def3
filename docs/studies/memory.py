"""POPGym's RepeatPreviousEasy, against sb3-contrib's RecurrentPPO. It needs `pip install popgym sb3-contrib`."""

import argparse

from sb3_contrib import RecurrentPPO
from stable_baselines3.common.evaluation import evaluate_policy

from docs.studies.records import record
from sb3_dreamer import Dreamer, make_env

TASK, STEPS, EPISODES = "popgym:popgym-RepeatPreviousEasy-v0", 3000, 20
AGENTS = {
    "dreamer": lambda env, seed: Dreamer("MlpPolicy", env, seed=seed, compile=False),
    "recurrent-ppo": lambda env, seed: RecurrentPPO("MlpLstmPolicy", env, seed=seed),
}


def run(name: str, seed: int) -> dict:
    model = AGENTS[name](make_env(TASK), seed).learn(STEPS)
    final, _ = evaluate_policy(model, make_env(TASK, n_envs=EPISODES, seed=10_000), EPISODES)
    return {"final": round(float(final), 3), "steps": model.num_timesteps}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="+", choices=AGENTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for name in arguments.agents:
            record("memory", f"{name} {seed}", run(name, seed))
