"""Axelera's Metis AIPU, through the Voyager SDK. It has not run on hardware; see docs/metis.md."""
