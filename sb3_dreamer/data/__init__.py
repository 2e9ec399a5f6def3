"""Episode files, and the user's own sequences."""
