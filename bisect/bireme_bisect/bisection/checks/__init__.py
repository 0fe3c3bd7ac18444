"""How an answer was checked: each function here gives one `Check` of the result."""
