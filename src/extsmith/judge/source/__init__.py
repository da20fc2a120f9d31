"""Compares what a source was seen to need with the build that it was read for."""
