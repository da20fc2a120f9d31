"""Runs inside pip, `python -m uv` and their build processes, and passes torch extensions to extsmith."""
