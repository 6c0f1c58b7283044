"""Consolidate's search: which nodes to empty, and how their pods can be packed on the rest."""
