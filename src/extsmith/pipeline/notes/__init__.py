"""Acts on the notes that are kept about single projects."""
