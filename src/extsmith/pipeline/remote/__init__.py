"""The shared cache and the workers: their addresses, and the sccache servers that a command runs for them."""
