"""The connection between the sites and the coordinator. It uses private names of Flower, whose version is pinned."""
