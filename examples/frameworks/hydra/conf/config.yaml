defaults:
  - model: small
  - override hydra/sweeper: atune
  - _self_

lr: 0.1
momentum: 0.5
epochs: 9

hydra:
  sweeper:
    n_trials: 12
    sampler: Tpe
    scheduler: Median
    params:
      lr: tag(log, interval(1e-3, 1))
      momentum: range(0, 1, 0.1)
      model: glob(*)
