"""This process and its machine: identity, forks, helper processes and threads."""
