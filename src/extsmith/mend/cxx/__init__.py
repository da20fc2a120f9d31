"""Analyses the tokens of C++ and CUDA source, as far as the mend rules need."""
