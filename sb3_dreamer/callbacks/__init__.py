"""The SB3 callbacks. What they draw is in `reports`."""
