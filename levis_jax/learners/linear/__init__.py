"""The learners that use a problem's features, and the confidence sets and planners that they are made of."""
