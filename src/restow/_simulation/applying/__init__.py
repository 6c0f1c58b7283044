"""What follows from applying manifests: the merge, the new pods and their rollouts."""
