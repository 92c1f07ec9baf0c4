"""What a project keeps: git for specs, DuckDB for history."""
