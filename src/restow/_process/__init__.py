"""What a long-running process needs: an HTTPS server, signals, a timetable and leader election."""
