"""The demo: a small bundled detector, and the scenes that it finds shapes in."""
