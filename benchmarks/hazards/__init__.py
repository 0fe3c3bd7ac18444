"""Histories with a planted culprit and hazards that tempt a bisect to blame another commit."""
