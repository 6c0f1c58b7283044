"""`restow run`: run cycles against a live cluster, and follow each move to its end."""
