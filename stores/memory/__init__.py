"""Episodes in DuckDB, and the LanceDB indexes over them and over references/."""
