"""What every layer needs and Kubernetes knows nothing of: errors, time, text files, the log."""
