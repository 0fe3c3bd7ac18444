"""What a point of the search means: a commit, or a value of a key."""
