"""Diagnostics and pictures of what a world model knows."""
