"""`restow check`: faults that the model finds by playing things out, each with its fix."""
