"""Going below a culprit: its hunks, the repositories that it pins, packages and layers."""
