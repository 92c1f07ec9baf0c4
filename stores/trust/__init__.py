"""Keys, receipts, and who may do what."""
