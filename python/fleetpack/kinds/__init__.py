"""Defines the kinds of resource that fleetpack manages.

Each kind is a subclass of `base.Kind`, and is listed in `registry`. A kind has a pydantic model of
its spec, checks beyond that model, and a pure function that works out its status. The pass works
through `Kind` alone. `crds` generates the CRDs from the same models that validate manifests, so a
spec model's docstring is also its description in the CRD.
"""
