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
  - Tutorial: tutorial.md
  - Coming from:
      - PyTorch: from-pytorch.md
      - MXNet: from-mxnet.md
      - JAX: from-jax.md
      - HIPS autograd: from-autograd.md
  - Gradients:
      - semantics.md
      - transforms.md
      - loops.md
      - high-orders.md
      - debugging.md
  - Arrays:
      - numpy.md
      - adopt.md
      - array-functions.md
      - linear-algebra.md
      - convolution.md
      - random.md
  - Devices and jit:
      - devices.md
      - jit.md
      - What compiles: jit-coverage.md
      - jit on the CPU: jit-cpu.md
      - Large arrays without jit: large-arrays.md
      - jit on the GPU: jit-gpu.md
  - Shipped plugins:
      - scipy.md
      - scipy-matrices.md
      - solvers.md
      - odes.md
      - nn.md
      - checkpoints.md
      - mpi.md
      - bridges.md
  - Extending:
      - custom-ops.md
      - Compiler and tools: extend.md
      - plugins.md
      - backends.md
      - conformance.md
  - Reference:
      - reference.md
      - functions.md
      - scipy-functions.md
  - limits.md
  - benchmarks.md
  - architecture.md
  - contributing.md
