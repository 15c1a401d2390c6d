# A simulator: the level of a tank for any sequence of pump settings (simulated data). See docs/soft-sensors.md.
data:
  path: ../data/tanks.csv         # relative to this file
  target: level
  time: seconds

window:
  horizon: 0
  free_run: true                  # train, choose and score the model on its own fed-back predictions
