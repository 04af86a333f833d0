"""Methods that move only the original variables of a higher-order program."""
