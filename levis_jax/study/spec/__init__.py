"""From a TOML file to problems and learners."""
