"""Runs that a config file describes: reading it, training in a folder, and showing what came of it."""
