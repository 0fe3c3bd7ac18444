"""Making a Ray cluster of machines that the user can ssh to, and reaching it."""
