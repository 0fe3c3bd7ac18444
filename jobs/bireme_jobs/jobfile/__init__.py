"""The steps from a job file's bytes to a JobSpec. `bireme_jobs.jobfile.loader` puts them together."""
