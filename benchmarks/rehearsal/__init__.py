"""Drain random tight clusters, and see whether each drain ends as its dry run said."""
