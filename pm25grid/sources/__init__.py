"""Providers' files as fields on their own grids, in our names, units and UTC."""
