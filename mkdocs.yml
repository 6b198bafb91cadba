site_name: flowpinn
site_description: Physics-informed neural networks as latent flows, solved to many digits
site_dir: build/site
strict: true
use_directory_urls: false  # so that the built site also opens from the disk
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/site/hooks.py]
exclude_docs: |
  site/*.py
  __pycache__/
extra_css: [site/style.css]
watch: [README.md, CHANGELOG.md, examples, flowpinn]

theme:
  name: material
  font: false  # the reader's own fonts, so that no page loads from another host
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy]
  palette:
    primary: indigo

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_symbol_type_heading: true
            show_source: false
            show_bases: false
            show_overloads: false
            show_attribute_values: false
            show_labels: false
            members: false  # most are for the solvers; each page names those that a user calls
            line_length: 88
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options:
              warn_unknown_params: false  # one entry may describe several, as in "device, dtype"
              warn_missing_types: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - State a problem: [shapes.md, conservation.md, fields.md, quantities.md]
      - Solve it: [choosing.md, convergence.md, eigenmodes.md, sweeps.md, control.md]
      - Fit data: [inverse.md, uncertainty.md]
      - Work with networks:
          [models.md, training.md, hard-constraints.md, stiff.md, diagnostics.md, distributed.md]
      - Use the result: [solutions.md, export.md]
  - Examples: examples.md
  - Reference:
      - problems.md
      - patches.md
      - options.md
      - methods.md
      - catalog.md
      - gallery.md
      - reference.md
      - formats.md
      - limits.md
  - API:
      - api/problems.md
      - api/solving.md
      - api/models.md
      - api/training.md
      - api/plot.md
      - api/diagnostics.md
      - api/catalog.md
      - api/methods.md
      - api/reference.md
  - Background:
      - mathematics.md
      - algorithms.md
      - claims.md
      - paper.md
      - internals.md
      - changelog.md
  - Benchmarks: benchmarks.md
