"""Lists the edge hosts of Spectro Cloud's Palette, for the Compute kind.

`session` sends paced requests with a Secret's credentials, `replies` reads Palette's loosely typed
JSON, and `client` walks the pages. A listing is either whole or a failure with a reason, since a
missing host would look like a host that has been removed.
"""
