"""Running, resuming and merging studies."""
