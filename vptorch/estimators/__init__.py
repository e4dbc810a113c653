"""Estimators in the manner of scikit-learn. They train through the Lightning module."""
