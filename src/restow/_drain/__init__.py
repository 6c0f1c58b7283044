"""`restow drain`: empty nodes, using the planner and the rebalancer as any caller does."""
