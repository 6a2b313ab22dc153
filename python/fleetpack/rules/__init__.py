"""What forbids moving a pod or emptying a node."""
