"""One seed at a time on the host: for learners in plain Python, for traces and for agents."""
