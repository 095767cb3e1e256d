"""Unattended runs: workflow graphs, the runtimes that execute their nodes, and run reports."""
