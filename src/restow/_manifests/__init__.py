"""The manifests of `--apply`: reading them, and refusing those that the API server would."""
