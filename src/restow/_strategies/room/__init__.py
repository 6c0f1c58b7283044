"""MakeRoom's search for moves, and the survey that carries them through a cycle."""
