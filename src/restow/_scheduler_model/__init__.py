"""A model of kube-scheduler: its plugins, under their upstream names, and profiles."""
