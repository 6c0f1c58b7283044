"""Dynamic Resource Allocation: the devices on offer, the claims for them, and their use."""
