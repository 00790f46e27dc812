# Zensical's settings. build.py adds the API pages to `nav`.
site_name: pullback
site_description: Automatic differentiation for NumPy and CuPy
use_directory_urls: false # so that site/index.html opens without a server

theme:
  font: false # the theme would fetch fonts from another host
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra:
  generator: false
extra_css: [style.css]

markdown_extensions:
  - attr_list
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

nav:
  - Home: index.md
  - Guides:
      - differentiate.md
      - debugging.md
      - fitting.md
      - Train a neural network: nn.md
      - speed.md
      - devices.md
      - Use many processes: mpi.md
      - custom-ops.md
      - Add a backend: backends.md
      - Write a plugin: plugins.md
      - Call PyTorch and JAX: bridges.md
      - Coming from:
          - PyTorch: from-pytorch.md
          - JAX: from-jax.md
          - MXNet: from-mxnet.md
          - HIPS autograd: from-autograd.md
  - examples.md
  - Reference:
      - Gradients: [semantics.md, transforms.md, loops.md, adopt.md, limits.md]
      - NumPy: [numpy.md, linear-algebra.md, convolution.md, random.md, functions.md]
      - SciPy: [scipy.md, solvers.md, odes.md, scipy-functions.md]
      - Running: [jit.md, jit-coverage.md, jit-cpu.md, gpu.md, checkpoints.md]
      - Extending: [ops.md, extend.md, conformance.md]
  - benchmarks.md
  - Project: [architecture.md, contributing.md]
