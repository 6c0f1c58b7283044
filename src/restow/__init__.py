"""Restow keeps pods well placed on Kubernetes.

The one public module is `restow.plugins`. Whatever starts with an underscore is private.
"""

__version__ = "0.2.0"
