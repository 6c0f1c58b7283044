"""Gates, landing prediction and the planner. State and a clock go in, a Plan comes out."""
