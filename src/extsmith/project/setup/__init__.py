"""Works out what a setup.py would do, without running it: an interpreter with no side effects evaluates it."""
