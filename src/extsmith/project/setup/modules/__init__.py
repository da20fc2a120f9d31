"""Models of the modules that build scripts import. Each file maps dotted names to values."""
