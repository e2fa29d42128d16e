"""Find the files that belong to a watch, and recognize the names of rotated logs."""
