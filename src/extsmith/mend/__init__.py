"""Plans mends: automatic patches for source that was written for older tools."""
