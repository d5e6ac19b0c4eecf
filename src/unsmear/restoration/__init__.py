"""Restoration of pictures held in memory."""
