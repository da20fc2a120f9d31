"""Restores the submodules and files that a checkout or an archive came without."""
