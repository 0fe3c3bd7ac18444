"""A bisect: from trials to an answer."""
