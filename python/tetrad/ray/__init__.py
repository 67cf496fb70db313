"""Replicas of `tetrad serve` on Ray Serve. `tetrad.ray.app:build` is the application, and needs `tetrad[ray]`."""
