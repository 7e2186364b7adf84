"""The few fused operations a transformer needs, in three back ends."""
