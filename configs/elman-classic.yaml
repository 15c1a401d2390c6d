# The classic PSO-Elman recipe of the MATLAB scripts, without their leaks (docs/matlab.md).
# The swarm picks the hidden size and the learning rate. elman.yaml is more accurate.
seed: 42
data:
  path: ../data/boiler.csv        # simulated
  target: oxygen
  inputs: [air, coal, furnace_temp]
logarithm: false
normalize: minmax

window:
  length: 5                       # rows i..i+4 predict row i+5
  horizon: 1
  target_history: false

split:
  mode: chronological
  test: 0.3
  gap: 5
  folds: 1                        # one validation block, at the end of the training rows
  validation: 0.2

network:
  type: elman
  hidden: {min: 2, max: 30}
  hidden2: 0
  activation: tanh
  context_delays: [1, 2]          # elmannet(1:2)
  linear_path: false
  start: nguyen-widrow
  ensemble: 1

trainer:
  input_noise: 0
  algorithm: gdx
  learning_rate: {min: 0.001, max: 1, log: true}
  weight_decay: 0
  chunk: 1
  epochs: 200
  final_epochs: 500
  patience: 6

pso:
  optimize: hyperparameters
  swarm: 30
  iterations: 40
  w: {start: 0.6, end: 0.2}
  c1: 1.5
  c2: 1.5
  vmax: 0.3
  start_velocity: random
  boundary: clip                  # or bounce
  greedy: false                   # true keeps a move only if it improves the particle
  gather: false                   # true puts idle particles onto the best in the last five iterations
  racing: false
