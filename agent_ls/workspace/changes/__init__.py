"""Staging, committing, reverting and reviewing change sets."""
