"""General helpers for every layer: errors, time, text files and the log."""
