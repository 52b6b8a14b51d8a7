site_name: ocl-jax
site_description: Online continual learning in JAX
use_directory_urls: false # so that the pages' <img> tags work here as they do in the repository

theme:
  name: material
  font: false # the site fetches nothing from elsewhere
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            preload_modules: [data_pipelines]
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - index.md
  - Tutorials:
      - tutorials/compare-methods.md
      - tutorials/write-a-method.md
      - tutorials/teach-a-classifier.md
  - How to:
      - Install: installing.md
      - Bring your own data: own-data.md
      - Use published datasets: datasets.md
      - Compare and report: reports.md
      - Add tasks, delay or noise: scenarios.md
      - Keep a classifier: classifier.md
      - Adapt the backbone: adapting.md
      - Serve a classifier: serving.md
      - New things and confidence: confidence.md
      - Use accelerators, clusters and object storage: scaling.md
      - Write a method: writing-a-method.md
  - Reference:
      - commands.md
      - api.md
      - metrics.md
      - methods.md
      - Hybrid: hybrid.md
      - Frozen baselines: baselines.md
      - Gradient baselines: replay.md
      - Class-incremental methods: incremental.md
      - Backbones: backbones.md
      - memory.md
      - Stored formats: formats.md
      - The ACM paper's experiments: experiments.md
      - results.md
      - architecture.md
