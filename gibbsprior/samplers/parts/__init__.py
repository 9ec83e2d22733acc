"""The sampler for a finite set of ellipsoids, under any box and any noise."""
