"""One seed's run as pure functions: its state, its random numbers, and the calls to its learner."""
