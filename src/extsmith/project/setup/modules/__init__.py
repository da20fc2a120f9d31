"""Models of the modules that build scripts import. Each gives its values by their dotted names."""
