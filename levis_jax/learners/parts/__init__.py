"""What learners are assembled from: confidence sets, triggers and planners."""
