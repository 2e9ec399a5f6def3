"""Model archives, episode files and exports. They survive crashes and later releases, and opening runs no code."""
