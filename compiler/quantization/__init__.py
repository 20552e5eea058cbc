"""Turns the float regions of a partitioned graph into int8 device segments."""
