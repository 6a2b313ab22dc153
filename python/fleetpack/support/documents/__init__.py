"""Reads YAML and JSON files as kubectl does, and says where each fault is.

`reading` splits a file into documents. `yaml_values` composes each with PyYAML, and `scalars` holds
kubectl's rules for unquoted values. `conversion` fits such values to our structs, and `writing`
produces YAML that reads back unchanged.
"""
