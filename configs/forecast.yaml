# Forecast the next day of a building's power demand (simulated data). The guide is docs/forecasting.md.
data:
  path: ../data/demand.csv
  target: demand
  known_ahead: [holiday]   # the file ends with tomorrow's rows, in which only this column is filled in

window:
  steps: 24                # the daily and the weekly cycle are found without being named
