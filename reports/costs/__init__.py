"""From bytes and FLOPs to time on a device, to whether a model fits, and to when it pays."""
