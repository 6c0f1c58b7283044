"""Slim records of a cluster's objects, the state that indexes them, and snapshot files."""
