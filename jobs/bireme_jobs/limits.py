"""What a job may not exceed. Each is well above real use, and is checked before any work."""

MAX_FILE_BYTES = 1024 * 1024
MAX_NESTING = 32
# Both counted after aliases are expanded.
MAX_VALUES = 100_000
MAX_CHARACTERS = 16 * MAX_FILE_BYTES

MAX_ROLES = 64
# Linux refuses a longer argument, or NAME=VALUE pair, in a new process.
MAX_VARIABLE_BYTES = 128 * 1024 - 1
# In the whole job. This many IPv4 endpoints still fit in one variable.
MAX_REPLICAS = 4096
# Every replica has a TF_CONFIG of its own that lists all the others.
MAX_TENSORFLOW_REPLICAS = 1024

# A pserver may have to keep this many steps of each trainer's gradients.
MAX_STALENESS = 1000

MAX_SWEEP_CELLS = 10_000
