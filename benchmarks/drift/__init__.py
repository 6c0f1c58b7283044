"""Drift live clusters, then judge a descheduler by what its evictions really achieve."""
