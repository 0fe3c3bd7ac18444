"""Results that the user already has, read from the sources that `--known` names."""
