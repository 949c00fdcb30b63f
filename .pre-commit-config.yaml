# The same tools and versions as CI, from the environment that `make` builds.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff and mypy
        entry: make lint
        language: system
        pass_filenames: false
        types_or: [python, jupyter, toml]
