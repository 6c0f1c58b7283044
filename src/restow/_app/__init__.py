"""One function for each thing that a user asks, from inputs to a value. None of them prints."""
