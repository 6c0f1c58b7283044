"""What Restow stores in a cluster: the journal, back-offs, fences and released pods."""
