from .comparisons import plot_calibration as plot_calibration
from .comparisons import plot_comparison as plot_comparison
from .posteriors import plot_band as plot_band
from .posteriors import plot_map as plot_map
from .priors import plot_body as plot_body
from .priors import plot_gauges as plot_gauges
