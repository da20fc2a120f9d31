"""Settings, the cache folder, locks, atomic writes and child processes."""
