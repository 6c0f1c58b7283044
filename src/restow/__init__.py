"""Restow keeps pods well placed on Kubernetes.

The public modules are `restow.api` and `restow.plugins`. The others are private.
"""

__version__ = "0.2.0"
