# Recommended PSO-BP: a batch's yield from its recipe (simulated data).
# A plain value is fixed; {min, max} or {choices} is searched by the swarm. All keys: docs/config.md.
data:
  path: ../data/reactor.xlsx      # relative to this file
  target: yield                   # the other columns are the inputs

# The rows are independent, so there is no window. For a series, add one:
# window: {length: 5, horizon: 1}

split:
  mode: shuffled                  # random rows are the test, used once, after everything is chosen
  test: 0.2
  folds: 5                        # candidates are ranked on folds inside the training rows

network:
  type: bp                        # size, depth, activation, weight decay and the linear path are searched

# The size of the search follows the data. A larger one takes longer, and may fit better:
# pso: {swarm: 20, iterations: 10}   # particles, and moves after the first evaluation
