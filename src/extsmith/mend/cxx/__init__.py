"""Reads C++ and CUDA source as tokens, as far as rewriting it needs."""
