"""MakeRoom's search for the moves that free a node."""
