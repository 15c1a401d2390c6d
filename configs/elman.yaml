# Recommended PSO-Elman: forecast a boiler's flue-gas oxygen one row ahead (simulated data).
# A plain value is fixed; {min, max} or {choices} is searched by the swarm. All keys: docs/config.md.
data:
  path: ../data/boiler.csv        # relative to this file
  target: oxygen
  inputs: [air, coal, furnace_temp]

window:
  length: {min: 2, max: 32, log: true}   # rows that one prediction sees
  horizon: 1                      # predict row t from rows up to t - 1; 0 is a soft sensor
  target_history: true            # past oxygen readings are inputs too

split:
  mode: chronological             # the last rows are the test, used once, after everything is chosen
  test: 0.3
  folds: 4                        # candidates are ranked on folds inside the training rows

network:
  type: elman                     # size, depth, weight decay and the linear path are searched

# The size of the search follows the data. A larger one takes longer, and may fit better:
# pso: {swarm: 20, iterations: 10}   # particles, and moves after the first evaluation
