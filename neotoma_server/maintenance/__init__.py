"""The commands of `neotoma-server` that work on a database directly.

None of them makes an instance, and each takes effect at one point: a commit or a rename. A restore
moves several files, so it leaves a mark meanwhile that keeps a server from starting. The data
folder's lock says which may run beside a server. What goes wrong reaches the operator as a
`StartupError` in plain words.
"""
