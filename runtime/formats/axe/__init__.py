"""The .axe format: a whole pipeline with its models. See docs/packages.md."""
