"""Checks of what an instance has signed. None of them needs a server, or trusts one."""
