"""Update steps: what happens to a client's update on its way into the model. `pipeline.py` has their order."""
