"""Labelled files of any kind: `find_files` labels them, and `read_splits` reads and splits them."""
