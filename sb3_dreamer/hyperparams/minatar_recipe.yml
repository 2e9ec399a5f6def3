# MinAtar, with the published recipe's networks, rates and updates for each step, on a batch that suits a CPU.
# The whole recipe, which wants a GPU, is `--config minatar --set preset=minatar --steps 5e6`.

MinAtar/*:
  n_timesteps: 400000
  policy: MlpPolicy
  preset: minatar
  batch_size: 10
  batch_length: 16
  train_ratio: 16
  actor_critic_kwargs:
    start_stride: 2
  eval_env_kwargs:
    # A good agent may never lose.
    time_limit: 5000
