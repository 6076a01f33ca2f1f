"""Third stage: register tiles, packed weights, each thread's share, and a place for every buffer."""
