"""The same work, written as a user of each peer would write it."""
