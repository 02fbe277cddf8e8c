"""The formulas that learners are built from: radii, betting bounds and triggers."""
