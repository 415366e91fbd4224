"""How hard the compiler works. The command sets this before it imports JAX."""

hurried = False
"""For a process that will soon end: compile small jobs in half the time, to half the speed."""
