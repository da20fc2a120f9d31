"""Whether a built extension will load and run: pure functions of a Subject and an Environment."""
