"""The models that are trained, each with its own way from examples to losses and predictions."""
