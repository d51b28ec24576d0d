site_name: hipbuild
site_description: Build HIP wheels and programs for your AMD GPU, and prove that they hold code for it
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
      toggle: { icon: material/weather-night, name: Switch to dark colours }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: black
      accent: red
      toggle: { icon: material/weather-sunny, name: Switch to light colours }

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
      - A uv project on an MI210: guides/uv-project.md
      - A Slurm cluster: guides/slurm-cluster.md
      - guides/rccl-tests.md
      - guides/llama-cpp.md
      - guides/run.md
      - guides/other-projects.md
      - guides/own-project.md
      - guides/failed-build.md
      - guides/matrix.md
      - guides/team-wheelhouse.md
      - guides/ci.md
      - guides/troubleshooting.md
  - Concepts:
      - concepts/builds.md
      - concepts/targets.md
      - concepts/toolchains.md
      - concepts/verification.md
      - concepts/wheelhouse.md
      - How use edits a project: concepts/projects.md
      - concepts/torch.md
      - concepts/programs.md
      - concepts/containers.md
      - concepts/clusters.md
      - concepts/performance.md
      - concepts/trust.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/built-in-recipes.md
      - reference/gpus.md
      - reference/components.md
      - reference/checks.md
      - reference/doctor.md
      - reference/explain.md
      - reference/inspect.md
      - reference/recipe-format.md
      - reference/matrix.md
      - reference/wheelhouse-format.md
      - reference/json.md
      - reference/python.md
      - reference/limits.md
      - reference/glossary.md
  - Contributing:
      - architecture.md
      - development.md
