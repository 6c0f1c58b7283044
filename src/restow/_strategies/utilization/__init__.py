"""What the utilization strategies share: measuring nodes, and moving pods off full ones."""
