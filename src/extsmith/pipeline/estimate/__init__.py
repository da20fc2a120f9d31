"""How long a build will take, and how much memory it needs."""
