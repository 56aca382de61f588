"""The high level: choosing portfolio weights and following them through the ledger."""
