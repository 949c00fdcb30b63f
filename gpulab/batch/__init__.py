"""Running notebooks on devices, here or on a Dask cluster, and the HTML reports of those runs."""
