"""A run: its folder, the stages that fill it, and tables of many runs."""
