"""The model of Dynamic Resource Allocation, which the DynamicResources plugin uses."""
