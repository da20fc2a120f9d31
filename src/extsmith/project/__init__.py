"""Reads what a source tree needs without running any of it."""
