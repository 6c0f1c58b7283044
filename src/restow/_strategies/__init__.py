"""One file a strategy: its arguments, their validation and its complaints."""
