"""The Mojo lifter."""
