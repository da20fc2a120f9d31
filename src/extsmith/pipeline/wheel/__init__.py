"""From one source to one verified wheel."""
