"""Reads and writes Git repositories.

`Repository` is the way in. It works in a bare, shallow `clone` that is only a cache, and runs the
`git` program through `command`, with a time limit and never a prompt. Nothing is ever checked out,
so nothing that a repository holds is run or followed: `tree` reads files straight from Git's
objects, and `commits` writes them the same way. A push succeeds only if the branch has not moved,
so several clusters can share one report branch.
"""
