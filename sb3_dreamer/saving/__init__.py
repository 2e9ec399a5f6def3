"""Files that survive crashes and later releases, and that run no code when they are opened."""
