"""The checks that a move must pass before its landing is predicted. `order.py` lists them."""
