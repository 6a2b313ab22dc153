"""Checks that fleetpack can work in a cluster, and says how to mend what is wrong.

`examination` finds the job, whichever tool deployed it, and runs the checks of the other modules
in turn. Each check yields a `Check` with a remedy. No check changes anything: permissions are asked
about, and the writes that admission may refuse are tried as dry runs.
"""
