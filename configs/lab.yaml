# A soft sensor between lab values: a distillation column's impurity, measured every 8th row (simulated data).
# The column fouls, so each lab value corrects the model as it arrives. See docs/soft-sensors.md.
data:
  path: ../data/column.csv        # relative to this file
  target: impurity                # empty in the rows without a lab value

window:
  horizon: 0                      # predict the present row
  target_history: true            # lab values will keep arriving in service
  target_delay: 4                 # each is known 4 rows after its sample was taken
