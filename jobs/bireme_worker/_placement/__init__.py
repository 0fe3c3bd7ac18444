"""The parts of placement that know no framework, and that no saved model names."""
