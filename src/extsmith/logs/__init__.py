"""Parses a log into diagnostics, symptoms and facts about the machine and the build."""
