"""The optimisers that several families share."""
