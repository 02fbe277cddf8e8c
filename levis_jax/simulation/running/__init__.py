"""Running batches of seeds: in slices of time, in chunks that fit the memory, and from snapshots."""
