"""The client of extsmith.jit: loads a cached library, or starts the builder process to make one.

Imports are relative, because `extsmith run` imports this code by path and under another package name.
"""
