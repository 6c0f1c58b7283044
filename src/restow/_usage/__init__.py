"""Sources of real load."""
