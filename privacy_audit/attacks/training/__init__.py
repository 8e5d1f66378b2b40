"""Audits that run a federated training again: what the server learns from updates, and a measured epsilon."""
