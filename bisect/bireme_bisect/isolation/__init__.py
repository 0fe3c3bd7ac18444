"""Making a trial run the commit's code, and not the user's own."""
