# Gymnasium's classic control tasks, with the `fast` preset.

CartPole-v1:
  n_timesteps: 10000
  policy: MlpPolicy

Pendulum-v1:
  n_timesteps: 5000
  policy: MlpPolicy

Acrobot-v1:
  n_timesteps: 30000
  policy: MlpPolicy

# Random actions never reach the flag, so an explorer looks for it.
MountainCar-v0: &mountain_car
  n_timesteps: 30000
  policy: MlpPolicy
  exploration: disag
  exploration_kwargs:
    task_weight: auto
  # A sharper state than the default's, on which the ensemble disagrees more clearly.
  model_kwargs:
    latent: categorical
    shared_noise: 0
    overfit_decay: 0
  schedule_kwargs:
    search_after: 0

MountainCarContinuous-v0:
  <<: *mountain_car
  model_kwargs:
    shared_noise: 0
