"""Real load: what a source measured, and what follows from it as pods come and go."""
