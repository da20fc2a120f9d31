"""The process that builds for `load` and `load_inline`. guest/jit/ is its client."""
