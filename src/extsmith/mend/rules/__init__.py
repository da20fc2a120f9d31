"""One family of mends a module. Each has a function that reads the source and adds to a draft."""
