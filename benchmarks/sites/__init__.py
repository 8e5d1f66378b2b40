"""A study of real sites: a verdict while each site's file stays where it is.

Every site runs the same program (`site.py`) on its own file. Whenever that needs a sum over all sites, each sends
its masked part, and the coordinator (`coordinator.py`) adds the parts and returns the total. So the coordinator can ask
for no statistic and send no code. `link/` carries the messages, on Flower's SuperLink and SuperNodes.
"""
