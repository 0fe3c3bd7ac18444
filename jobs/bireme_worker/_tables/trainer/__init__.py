"""A trainer's end of the tables that are on pservers."""
