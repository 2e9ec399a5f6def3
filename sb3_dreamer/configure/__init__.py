"""From `Dreamer`'s arguments to settings."""
