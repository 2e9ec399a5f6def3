# MinAtar, with the `fast` preset. `minatar_recipe` has the published one.

MinAtar/*:
  n_timesteps: 100000
  policy: MlpPolicy
  eval_env_kwargs:
    # A good agent may never lose.
    time_limit: 5000
