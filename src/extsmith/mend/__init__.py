"""Changes a private copy of the source: submodules, API ports, an older revision."""
