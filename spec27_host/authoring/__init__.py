"""The commands that help to write specs: `init`, `generate`, `import`, `shrink` and `registry`."""
