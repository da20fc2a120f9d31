"""Reads C++ and CUDA as far as the preprocessor does."""
