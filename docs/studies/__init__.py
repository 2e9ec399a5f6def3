"""The scripts behind the figures that no command gives. Run each from a clone, as `python -m docs.studies.<name>`."""
