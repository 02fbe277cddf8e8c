"""Problems from files that other tools write."""
