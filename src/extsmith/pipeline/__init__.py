"""The pipeline: obtain, choose, compile, verify, install."""
