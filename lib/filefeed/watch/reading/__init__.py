"""Read bytes from files and pipes, split them into records, and fingerprint them."""
