"""Any Gymnasium space to and from flat named arrays."""
