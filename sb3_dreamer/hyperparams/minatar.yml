# MinAtar, with the `fast` preset. `--set preset=minatar` gives the published recipe.

MinAtar/*:
  n_timesteps: 100000
  policy: MlpPolicy
  eval_env_kwargs:
    # A good agent may never lose.
    time_limit: 5000
