"""The rules of the market: matching, charges, the ledger and simulated books."""
