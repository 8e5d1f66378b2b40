"""What happens to an update, in order.

On the device: poisoned examples, training, forgery, compression. On the server: clipping, the sum, noise.
"""
