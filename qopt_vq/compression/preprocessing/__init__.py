"""Imputation, outliers, transforms and row partitioning."""
