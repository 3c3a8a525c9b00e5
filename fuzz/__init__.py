"""Coverage-guided fuzzing of modelport's parsers. See docs/security.md."""
