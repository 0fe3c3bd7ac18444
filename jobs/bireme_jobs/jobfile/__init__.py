"""The steps from a job file's bytes to a JobSpec. `loader` puts them together."""
