"""The learners that ignore the features, and keep a table for each state and action."""
