"""Running circuits on a device: its properties, routing and job submission."""
