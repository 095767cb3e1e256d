"""Slash commands, which behave the same in every frontend. `registry` lists them."""
