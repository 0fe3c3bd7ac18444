"""Running a job's setup, and reusing what it built."""
