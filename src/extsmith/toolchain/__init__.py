"""Chooses compatible tools, downloads the missing ones and tests them."""
