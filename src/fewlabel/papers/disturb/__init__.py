"""DisturbLabel: its training, its networks and its experiments."""
