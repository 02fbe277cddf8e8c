"""The leaderboard: every learner on one fixed suite."""
