"""Looking inside a run: one seed's trace, and a learner outside the simulator."""
