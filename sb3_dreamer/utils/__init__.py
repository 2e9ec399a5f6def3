"""Small helpers that know nothing of Dreamer."""
