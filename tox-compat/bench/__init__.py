"""Slipway beside Nodepool 11, on the same lab, file and requester."""
