"""Talks to the Kubernetes API server.

`credentials` finds the cluster as kubectl does, `transport` sends one request with bounded retries,
and `client` offers the API's verbs on top. `capture` lists a whole snapshot, and `mirror` keeps a
snapshot fresh with watches while a drain runs. fleetpack has no database, so its own state lives in
the cluster too: `lease` lets one run at a time write, and `history` and `inventory` keep versioned
records in ConfigMaps. Each refusal becomes a type in `errors`, and the type decides whether a
request is repeated.
"""
