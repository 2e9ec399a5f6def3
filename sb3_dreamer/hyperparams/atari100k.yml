# Atari 100k: 400,000 frames, without sticky actions. DreamerV3 at its smallest published size, which wants a GPU.

atari:
  n_timesteps: 100000
  policy: CnnPolicy
  preset: v3
  size: 12M
  train_ratio: 256
  buffer_size: 200000
  # The official agent samples its actions in evaluations too.
  deterministic_eval: false
  env_kwargs:
    sticky: false
