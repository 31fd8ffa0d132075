"""The model of a series: a `Forecast` says what to expect, and a `Surprise` how unlikely the difference is."""
