"""Track files by inode, and match each to its stored position across log rotations."""
