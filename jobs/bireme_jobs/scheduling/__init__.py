"""Who runs where: packing replicas onto nodes, and the plan that follows. Pure."""
