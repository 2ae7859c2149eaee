"""Decision trees: one grower, with an exact search for single trees and histograms for boosting."""
