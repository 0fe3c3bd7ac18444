"""What a command, a bisect or a sweep uses to run jobs."""
