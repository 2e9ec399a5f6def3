site_name: sb3-dreamer
site_description: Dreamer and its exploration variants as a Stable-Baselines3 algorithm

exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - toc.integrate

extra_css:
  - style.css

nav:
  - Tutorials:
      - index.md
      - own_environment.md
      - pixels.md
      - explore_and_adapt.md
      - from_sb3.md
  - How-to:
      - presets.md
      - troubleshooting.md
      - exploration.md
      - representations.md
      - reports.md
      - reuse.md
      - saving.md
      - long_runs.md
      - many_devices.md
      - offline.md
      - export.md
      - extending.md
  - Explanation:
      - how_it_works.md
      - speed.md
      - differences.md
      - architecture.md
  - Reference:
      - api.md
      - settings.md
      - recipes.md
      - environments.md
      - commands.md
      - configs.md
      - logs.md
      - formats.md
      - limits.md
      - compatibility.md
      - papers.md
  - results.md
  - contributing.md

markdown_extensions:
  - tables
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true

validation:
  anchors: warn
  omitted_files: warn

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
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            members_order: source
