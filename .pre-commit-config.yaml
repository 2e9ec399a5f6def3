# The hook uses the project's own .venv, so that it agrees with CI.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff and mypy
        entry: make lint
        language: system
        types: [python]
        pass_filenames: false
