"""Getting a job's files to its nodes, and its output back."""
