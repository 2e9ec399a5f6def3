site_name: sb3-dreamer
site_description: Dreamer and its exploration variants as a Stable-Baselines3 algorithm

exclude_docs: |
  *.py

theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer

nav:
  - Quick start: index.md
  - Environments: environments.md
  - Exploration: exploration.md
  - Published recipes: recipes.md
  - Representations: representations.md
  - Reusing a world model: reuse.md
  - Seeing what the model knows: reports.md
  - Saving and resuming: saving.md
  - Speed: speed.md
  - Results: results.md
  - Architecture: architecture.md
  - Reference:
      - Settings: settings.md
      - Logs: logs.md
      - API: api.md

markdown_extensions:
  - tables
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences

validation:
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: sphinx
            docstring_section_style: list
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
            separate_signature: true
            members_order: source
