"""`--lock`: records the tools, sources and patches of a build, and repeats them."""
