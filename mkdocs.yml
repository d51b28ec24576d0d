site_name: hipbuild
site_description: Build and verify wheels and programs for AMD GPUs
site_dir: build/site

theme:
  name: material
  # The site loads nothing from other hosts, so it uses the reader's own fonts.
  font: false
  icon:
    logo: material/expansion-card
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: black
      accent: red
      toggle: { icon: material/weather-night, name: Switch to dark colors }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: black
      accent: red
      toggle: { icon: material/weather-sunny, name: Switch to light colors }

extra_css:
  - style.css

markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Introduction: index.md
  - getting-started.md
  - Guides:
      - guides/other-projects.md
      - guides/cuda-extension.md
      - guides/use.md
      - guides/run.md
      - guides/llama-cpp.md
      - guides/rccl-tests.md
      - guides/slurm-cluster.md
      - guides/containers.md
      - guides/matrix.md
      - guides/team-wheelhouse.md
      - guides/ci.md
      - guides/troubleshooting.md
  - Concepts:
      - concepts/builds.md
      - concepts/targets.md
      - concepts/toolchains.md
      - concepts/torch.md
      - concepts/verification.md
      - concepts/wheelhouse.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/built-in-recipes.md
      - reference/recipe-format.md
      - reference/api.md
      - reference/wheelhouse-format.md
      - reference/limits.md
  - Contributing:
      - architecture.md
      - development.md
      - performance.md
