"""The front ends for people: the command line, the web console and the offline report."""
