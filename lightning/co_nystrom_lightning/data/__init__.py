"""From users' files and live rows to what a network reads. Nothing here knows a task."""
