"""Policy files: finding one in its envelope, checking it and converting it."""
