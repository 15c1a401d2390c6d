# The classic PSO-BP recipe of the MATLAB scripts, without their leaks (docs/matlab.md).
# The swarm picks the starting weights, and Levenberg-Marquardt trains on from them. bp.yaml is more accurate.
seed: 42
data:
  path: ../data/reactor.xlsx      # simulated
  target: yield
# Weights of up to 1.5 saturate the tanh units on z-scores, and a small table is then overfitted.
normalize: minmax                 # zscore gives the textbook recipe

split:
  mode: shuffled
  test: 0.2
  folds: 1                        # one validation block, for early stopping
  validation: 0.2

network:
  type: bp
  hidden: 10
  hidden2: 0
  activation: tanh
  linear_path: false
  start: nguyen-widrow            # for the plain network of `psoreg compare`
  ensemble: 1

trainer:
  algorithm: lm                   # or scg
  weight_decay: 0
  epochs: 200
  patience: 6

pso:
  optimize: weights               # a particle is the whole weight vector
  swarm: 20
  iterations: 40
  w: {start: 0.9, end: 0.4}
  c1: 1.5
  c2: 1.5
  vmax: 0.2
  start_velocity: zero
  boundary: clip
  weights: {bound: 1.5, loss: mse, penalty: 0}   # 0.001 to 0.01 adds penalty * sum(w^2)
