"""Compiled loops: arrays and addresses in, arrays out. Callers check every argument first."""
