"""Learning to act inside the world model: imagination, actor, critic and returns."""
