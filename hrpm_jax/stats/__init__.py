"""Performance metrics and intervals."""
