"""`--half-price`: a night's calls go by flex processing or in batches, for as long as it has time to wait."""
