site_name: extsmith
site_description: Makes PyTorch C++, CUDA and ROCm extensions build
theme: readthedocs

# `mkdocs build --strict` fails on any warning.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true

nav:
  - index.md
  - Guides:
      - guides/install-a-package.md
      - guides/pip-and-uv.md
      - guides/revive-a-repository.md
      - guides/write-kernels.md
      - guides/docker-and-ci.md
      - guides/clusters.md
      - guides/read-an-error.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/json.md
      - reference/python.md
      - reference/install.md
      - reference/setup.md
      - reference/check.md
      - reference/mends.md
      - reference/explain.md
      - reference/causes.md
      - reference/inspect.md
      - reference/toolchains.md
      - reference/rocm.md
      - reference/locks.md
      - reference/publishers.md
      - reference/wheelhouses.md
      - reference/cache.md
      - reference/long-builds.md
      - reference/remote.md
      - reference/catalogue.md
      - reference/notes.md
      - reference/secrets.md
      - reference/platforms.md
      - reference/benchmarks.md
      - reference/alternatives.md
  - Internals:
      - internals/architecture.md
      - internals/extending.md
      - internals/fast-compile.md
      - internals/knowledge.md
      - internals/faults.md
      - internals/glossary.md
