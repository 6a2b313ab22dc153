"""A stand-in for the KAI scheduler.

It follows KAI 0.17's fit, scores, reservation pods and GPU quotas. It has no gangs, fair shares,
preemption within a queue, consolidation, topology or DRA.

It shares no code with the planner: if it did, their agreeing would prove nothing.
"""
