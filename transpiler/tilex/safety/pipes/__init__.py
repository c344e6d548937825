"""The rules of an Ascend core: its pipes, flags, queues and scalar cache."""
