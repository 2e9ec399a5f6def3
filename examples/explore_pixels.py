"""Explores dm-control from pixels with no regard to reward, and follows the task policy that is learned beside it."""

from stable_baselines3.common.callbacks import EvalCallback

from sb3_dreamer import Dreamer, make_env

TASK = "dm_control/cartpole-swingup-v0"


def main(steps: int = 50_000, evaluations: int = 10) -> None:
    model = Dreamer("CnnPolicy", make_env(TASK, pixels=True), exploration="disag", explore_until=steps // 2, verbose=1)
    # rollout/ep_rew_mean belongs to whoever collects. eval/mean_reward always belongs to the task policy.
    evaluation = EvalCallback(make_env(TASK, pixels=True, n_envs=1), eval_freq=steps // evaluations, n_eval_episodes=1)
    model.learn(steps, callback=evaluation, progress_bar=True)
    model.save("runs/cartpole")


if __name__ == "__main__":
    main()
