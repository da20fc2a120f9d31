"""What else would fit: another commit, another release, or an older environment."""
