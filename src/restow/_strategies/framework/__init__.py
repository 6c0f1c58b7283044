"""The contract between the planner and a strategy."""
