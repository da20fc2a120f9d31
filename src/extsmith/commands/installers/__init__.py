"""Builds torch extensions for `pip install` and `uv pip install`. guest/installers/ runs inside the installers."""
