"""The trained model: loading, saving, applying, scoring and exporting it."""
