site_name: gibbsprior
site_description: Optimal Gibbs priors and exact posteriors for Bayesian inverse problems
use_directory_urls: false

theme:
  name: readthedocs

validation:
  anchors: warn

markdown_extensions:
  - tables
  - fenced_code
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true

nav:
  - Home: index.md
  - tutorial.md
  - recipes.md
  - glossary.md
  - From examples to error bars:
      - fitting.md
      - examples.md
      - labels.md
      - posterior.md
      - noise.md
      - checking.md
      - samplers.md
      - compare.md
      - imaging.md
      - image-priors.md
      - cli.md
  - Going further:
      - bodies.md
      - projection.md
      - guarantees.md
      - geometry.md
      - numpyro.md
      - devices.md
  - Case studies:
      - case-studies/spectra.md
      - case-studies/fermentation.md
      - case-studies/patches.md
      - case-studies/digits.md
      - case-studies/low-rank.md
      - case-studies/deblurring.md
      - case-studies/ct.md
      - case-studies/mri.md
      - case-studies/needle.md
      - case-studies/bead.md
      - case-studies/brain.md
      - case-studies/convergence.md
      - case-studies/paper_figures.md
  - Benchmarks:
      - benchmarks/samplers.md
      - benchmarks/imaging.md
      - benchmarks/modes.md
      - benchmarks/fitting.md
      - benchmarks/image_priors.md
      - benchmarks/image_families.md
      - benchmarks/misfit.md
      - benchmarks/volume.md
      - benchmarks/devices.md
      - benchmarks/interfaces.md
  - Reference:
      - limits.md
      - api.md
      - file-format.md
      - paper.md
  - Internals:
      - architecture.md
      - internals/fitting.md
      - internals/samplers.md
      - internals/experts.md
      - internals/instruments.md
      - internals/bodies.md
      - internals/projection.md
      - internals/guarantees.md
      - internals/devices.md
      - internals/testing.md
