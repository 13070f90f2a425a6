"""Plain interpolation of the stations, to compare the models with."""

import numpy as np

from pm25grid.features.attention import inverse_distance
from pm25grid.features.kriging import krige
from pm25grid.features.query import Query
from pm25grid.models.base import Model


class IDW(Model):
    """Inverse distance squared. Weights fade to 0 as a station leaves the set of neighbours."""

    kind = "idw"

    def __init__(self, neighbours: int = 8) -> None:
        self.neighbours = neighbours

    def estimate(self, query: Query) -> np.ndarray:
        return inverse_distance(query, query.network.pm25, self.neighbours)


class Kriging(Model):
    """Ordinary kriging with a fixed exponential covariance: range 200 km, nugget 0.05."""

    kind = "kriging"

    def __init__(self, neighbours: int = 48) -> None:
        self.neighbours = neighbours

    def estimate(self, query: Query) -> np.ndarray:
        return krige(query, query.network.pm25, self.neighbours)
