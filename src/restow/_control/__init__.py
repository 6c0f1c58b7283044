"""The loops that act on a cluster, and what they serve."""
