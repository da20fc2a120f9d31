"""Gets a release, archive, folder or git revision into a private folder."""
