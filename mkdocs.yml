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
  - Start:
      - index.md
      - own_environment.md
      - from_sb3.md
      - how_it_works.md
  - Guides:
      - tuning.md
      - pixels.md
      - exploration.md
      - goals.md
      - costs.md
      - offline.md
      - reports.md
      - reuse.md
      - saving.md
      - sharing.md
      - long_runs.md
      - speed.md
      - deploy.md
      - extending.md
  - Results:
      - results.md
      - benchmarks.md
      - limits.md
  - Reference:
      - api.md
      - settings.md
      - recipes.md
      - options.md
      - environments.md
      - commands.md
      - logs.md
      - formats.md
      - changelog.md
      - architecture.md
      - papers.md

markdown_extensions:
  - tables
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences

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
