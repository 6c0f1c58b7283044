"""Time, memory and API requests on a generated fleet, up to Kubernetes' largest cluster."""

from pathlib import Path

POLICY = Path(__file__).with_name("policy.yaml")
