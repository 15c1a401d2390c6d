"""Resolution of the config's defaults into a plan."""
