"""From a PyMC model to its likelihood. No other package touches a graph.

The stages, each of which imports only those before it:

1. `graphs`: tools for PyTensor graphs, which know nothing of any one model.
2. `read`: a PyMC or Bambi model as plain graphs, with PyMC's faulty densities repaired.
3. `rewrites`: that model as rows with a log-density each, and with its effects standardised.
4. `analysis`: its parameters as one vector, and what its graph proves.
5. `compile`: its terms on any rows, as functions of arrays.
6. `kinds`: a module for each way of summing or integrating those terms.
7. `data_checks`: what only the user's data can show.
8. `prepare`: takes a model and a null through the stages above, and caches what it compiles.
9. `diagnostics` and `prediction`: a prepared model's covariates, and its values at new rows.
"""
