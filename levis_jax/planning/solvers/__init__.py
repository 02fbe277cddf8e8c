"""The inner problem: minimise a linear function over an ellipsoid cut by the valid set."""
