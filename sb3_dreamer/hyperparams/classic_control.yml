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

MountainCarContinuous-v0: *mountain_car
