"""Trains an agent to balance dm-control's cartpole, and shows its return rise. A few minutes on a laptop."""

import time

from stable_baselines3.common.evaluation import evaluate_policy

from sb3_dreamer import Dreamer, make_env

TASK = "dm_control/cartpole-balance-v0"


def main(rounds: int = 8, steps: int = 500) -> None:
    model = Dreamer("MlpPolicy", TASK, seed=0, verbose=1, compile=False)
    model.verbose = 0
    evaluation, start = make_env(TASK, n_envs=3, seed=100), time.monotonic()
    print(f"\n{'steps':>6} {'seconds':>8}  return, out of 1000")
    for _ in range(rounds):
        model.learn(steps, reset_num_timesteps=False)
        score, _ = evaluate_policy(model, evaluation, n_eval_episodes=3)
        print(f"{model.num_timesteps:>6} {time.monotonic() - start:>8.0f}  {score:>4.0f} {'#' * int(score / 20)}")


if __name__ == "__main__":
    main()
