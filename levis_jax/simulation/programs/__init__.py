"""From a request to compiled programs: the set-up, the sizes that are compiled in, and the workers."""
