"""Fits a source to this build: what stops it, what is mended, which revision is taken."""
