"""A whole model's stream state: in memory, in files, and one stream at a time."""
