"""`restow schedule`: one thread chooses nodes from the watch cache, and others call the API."""
