"""The shared data types: frozen dataclasses with no I/O. An unknown value is None, never a guess."""
