"""The stages of `install` and `build`. Start at `run_build` in install.py."""
