"""A compile's side of the shared cache and the workers. build/team/ starts and stops what it talks to."""
