"""Where the schedulers will put evicted pods, and an order of evictions that suits them.

`replay` serves the rehearsal, and `lookahead` the drains.
"""
