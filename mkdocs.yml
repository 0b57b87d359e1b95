site_name: mtl_jax
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
nav:
  - index.md
  - Start: [start/install.md, start/tutorial.md, start/concepts.md]
  - Guides:
      - guides/files.md
      - guides/public-data.md
      - guides/kinds.md
      - guides/auto.md
      - guides/training.md
      - guides/encoders.md
      - guides/linear.md
      - guides/continuing.md
      - guides/runs.md
      - guides/predicting.md
      - guides/labelling.md
      - guides/shipping.md
      - guides/choosing.md
      - guides/studies.md
      - guides/grouping.md
      - guides/papers.md
      - guides/accelerators.md
      - guides/tpu.md
      - guides/python.md
      - guides/extending.md
      - guides/troubleshooting.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/formats.md
      - reference/python.md
      - reference/results.md
  - architecture.md
