"""The learned executor, and the two ways of training it."""
