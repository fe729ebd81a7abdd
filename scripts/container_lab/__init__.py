"""What scripts/test-chart.py needs in place of a container engine and a cluster."""
