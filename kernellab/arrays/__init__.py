"""An adapter for each array library. Nothing above this package names one, except peers."""
