"""The policy as a file of its own, and the world model as a `VecEnv`."""
