"""What became of each test in a run, and which test is which from commit to commit."""
