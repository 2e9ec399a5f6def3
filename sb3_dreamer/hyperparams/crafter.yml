# Crafter, for its budget of a million steps. DreamerV3 at its smallest published size, which wants a GPU.

Crafter*:
  n_timesteps: 1000000
  policy: CnnPolicy
  preset: v3
  size: 12M
  train_ratio: 512
  buffer_size: 1100000
  # The official agent samples its actions in evaluations too.
  deterministic_eval: false
  replay_buffer_kwargs:
    compress: true
