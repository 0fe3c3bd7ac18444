"""A checkpointing PyTorch job on three hosts, through random faults."""
