"""Static analysis of a source for this build: its problems, their mends, and other revisions that fit."""
