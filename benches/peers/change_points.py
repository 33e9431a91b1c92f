"""Prints the change points that Apache Otava finds in each series of a JSON file, for each least magnitude."""

import json
import sys

from otava.analysis import compute_change_points

with open(sys.argv[1]) as file:
    all_series = json.load(file)


def positions(series, magnitude):
    points, _ = compute_change_points(series, window_len=50, max_pvalue=0.001, min_magnitude=magnitude)
    return [int(point.index) for point in points]


print(json.dumps([[positions(series, float(magnitude)) for series in all_series] for magnitude in sys.argv[2:]]))
