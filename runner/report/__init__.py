"""Terminal output, plots, tables and MLflow."""
