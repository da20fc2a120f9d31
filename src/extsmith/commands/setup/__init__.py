"""The stages of `setup`. command.py calls them in order."""
