"""The low level: working one parent order through a day of order books."""
