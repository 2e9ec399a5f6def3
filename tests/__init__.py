"""A package, or it would be shadowed by the `tests` that opensimplex, which Crafter needs, installs."""
