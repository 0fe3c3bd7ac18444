"""The messages and interfaces that the controller, the cluster and the nodes share."""
