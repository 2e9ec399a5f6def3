"""Questions to a trained world model: `imagine`, `dream_env`, and the reports with their pictures."""
