"""The public functions of `mcdm_bc`, which orchestrate the other packages."""
