"""What is kept on disk: a folder for each run, bisect and sweep."""
