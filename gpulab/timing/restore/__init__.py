"""Putting back what a call changes, so that every call does the same work and the user's data is left as by one."""
