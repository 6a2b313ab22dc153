"""What fleetpack knows about the owners of pods, with one module for each kind of owner.

A workload is the pods that one owner keeps running. `base.Workload` lists the questions that the
plan and the drain ask about a workload: who its replicas are, whether an equal replacement would
come, whether it can surge, and what its own rollout tolerates. Its answers are the cautious ones,
and each kind of owner overrides those that it can answer better. `kinds` picks the class for a
pod. `chain` judges the owners above a workload, and `notebooks` and `multi_node` recognise pods
that are no interchangeable replicas, whoever owns them. This package only states facts; `rules`
turns them into reasons for a pod to stay.
"""
