"""Collecting in Ray workers."""
