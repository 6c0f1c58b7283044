"""Roll a pool beside a loop of `kubectl drain`, and judge the nodes that a drain asks for."""
