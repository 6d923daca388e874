"""The Gateway, a pipeline for each task, and the scheduler that they share."""
