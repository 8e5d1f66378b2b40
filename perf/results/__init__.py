"""Runs the benchmarks and studies, and writes the tables of docs/results.md and docs/claims.md from their folders."""
