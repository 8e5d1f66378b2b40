"""The two ways to run the Flower app: in this process, or on Flower's simulation runtime."""
