"""Running many trials of a job: the loop and the journal under bisects and sweeps."""
