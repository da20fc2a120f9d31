"""The commands other than `install` and `build`, each from top to bottom."""
