"""Methods that train: the Flower app, its engines and its models."""
