"""Where the users' side of the Flower app runs: in this process, on Ray, or on the nodes of `flwr run`."""
